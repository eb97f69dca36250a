"""The rules of the loop, as pure functions of the records: what counts, what may be done next, and the statistics.

Nothing here reads a file or a clock.
"""
