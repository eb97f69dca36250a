"""The command line: each command parses its flags, calls `Workspace` and puts the result into words.
`_app.py` lists the commands, and `_command.py` makes one from a function."""

import gc
import signal
import sys


def main() -> None:
    # Start-up makes many objects and frees none, so collecting during it and after the last line is time lost.
    gc.set_threshold(100_000)
    try:
        from monte_core.cli._main import run_and_exit

        run_and_exit()
    except KeyboardInterrupt:
        # It came before the command began, or while it was reporting an earlier one.
        sys.exit("aborted: interrupted (run it again to go on)")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()


def run(argv: list[str]) -> int:
    """Run one command in this process, and return its exit code."""
    from monte_core.cli._main import run_command

    return run_command(argv)
