"""The command line: each command parses its flags, calls `Workspace` and puts the result into words.
`_app.py` lists the commands, and `_command.py` makes one from a function."""

import gc


def main() -> None:
    # Start-up makes many objects and frees none, so collecting during it and after the last line is time lost.
    gc.set_threshold(100_000)
    from monte_core.cli._main import run_and_exit

    try:
        run_and_exit()
    finally:
        gc.freeze()


def run(argv: list[str]) -> int:
    """Run one command in this process, and return its exit code."""
    from monte_core.cli._main import run_command

    return run_command(argv)
