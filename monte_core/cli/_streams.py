"""The process's output streams, made so that a terminal which has gone, or was never there, fails no command."""

import errno
import io
import os
import stat
import sys
from typing import Any


class _Screen(io.FileIO):
    """Drops what cannot be written. A reader that closes its pipe still stops the command."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError as error:
            # What goes to stdout may be data, whose loss is reported unless it was a terminal that went.
            if error.errno == errno.EPIPE or (self.fileno() == 1 and error.errno != errno.EIO):
                raise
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
            # A terminal that has gone already is no longer a tty.
            if name == "stderr" or stat.S_ISCHR(os.fstat(number).st_mode):
                screen = io.BufferedWriter(_Screen(number, "w", closefd=False))
                stream = io.TextIOWrapper(screen, stream.encoding, "replace", line_buffering=True)
        setattr(sys, name, stream)
