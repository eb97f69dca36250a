"""The process's output streams, made so that a terminal which has gone, or was never there, fails no command."""

import io
import os
import sys
from typing import Any


class _Screen(io.FileIO):
    """Drops what cannot be written. A reader that closes its pipe still stops the command."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except BrokenPipeError:
            raise
        except OSError:
            return len(data)


def prepare_streams() -> None:
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            # Else the next file to be opened would take its number, and with it whatever a library prints.
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            stream = open(number, "w" if number else "r", closefd=False)  # noqa: SIM115
        elif number and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
            # Output that goes to a file or a pipe may be data, whose loss must be reported.
            if name == "stderr" or stream.isatty():
                screen = io.BufferedWriter(_Screen(number, "w", closefd=False))
                stream = io.TextIOWrapper(screen, stream.encoding, "replace", line_buffering=True)
        setattr(sys, name, stream)
