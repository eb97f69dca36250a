"""The command line: parse, call the workspace, render."""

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
    """One command in this process. Returns its exit code."""
    from monte_core.cli._main import run_command

    return run_command(argv)
