"""Messages between the laptop and its agent on the box: a line of JSON, then the bytes of the files that it lists.

Names, paths and secrets travel here, so that no shell reads them and no process listing shows them.
"""

import contextlib
import io
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

_MARK = b"\x00monte "
"""Tells a message from whatever a login script prints."""
_BLOCK = 1 << 20
_LONGEST_LINE = 1 << 28


class BadMessage(Exception):
    """What arrived is not a message, and nothing after it on that stream can be trusted."""


def send(stream: IO[bytes] | io.RawIOBase, message: object, files: Sequence[Path] = ()) -> None:
    sizes = [file.stat().st_size for file in files]
    stream.write(_MARK + json.dumps([message, sizes]).encode() + b"\n")
    for file, size in zip(files, sizes, strict=True):
        with file.open("rb") as source:
            _copy(source, stream, size)
    stream.flush()


def receive(stream: IO[bytes], spool: Path) -> tuple[Any, list[Path]]:
    """Read a message, and its files into `spool`. A stream that ends, even within a file, raises `EOFError`."""
    while _MARK not in (line := stream.readline(_LONGEST_LINE)) or not line.endswith(b"\n"):
        if not line:
            raise EOFError("it closed")
        if len(line) == _LONGEST_LINE:
            raise BadMessage(f"a line is longer than the limit of {_LONGEST_LINE >> 20} MiB")
    try:
        message, sizes = json.loads(line.partition(_MARK)[2])
    except (ValueError, TypeError, RecursionError) as error:
        raise BadMessage("a line is garbled") from error
    if type(message) is not dict or type(sizes) is not list or any(type(size) is not int or size < 0 for size in sizes):
        raise BadMessage("a line is not an object with the sizes of its files")
    files = []
    for size in sizes:
        files.append(spool / secrets.token_hex(8))
        with files[-1].open("wb") as file:
            _copy(stream, file, size)
    return message, files


@contextlib.contextmanager
def spool_in(parent: Path) -> Iterator[Path]:
    """Yield a folder for files in transit. They can be gigabytes, so those of a killed process are cleared away."""
    for old in parent.glob("spool-*"):
        if not psutil.pid_exists(int(old.name.split("-")[1])):
            shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"spool-{os.getpid()}-", dir=parent, ignore_cleanup_errors=True) as spool:
        yield Path(spool)


def _copy(source: IO[bytes], target: IO[bytes] | io.RawIOBase, size: int) -> None:
    while size:
        block = source.read(min(size, _BLOCK))
        if not block:
            raise EOFError("it closed")
        target.write(block)
        size -= len(block)
