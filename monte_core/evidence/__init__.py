"""The rules of the loop, as pure functions of the records. Nothing here reads a file or a clock."""
