"""Locks that the system releases when their process dies.

These call flock directly, because a reader must be able to ask whether a lock is held without taking it.
"""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path

from monte_core.api import Refusal


@contextlib.contextmanager
def hold(path: Path, timeout: float = 0.2, *, busy: Refusal | None = None) -> Iterator[None]:
    """Hold a lock, or raise `busy` when another process keeps it for `timeout` seconds."""
    with try_hold(path, timeout) as taken:
        if not taken:
            raise busy or Refusal("E_IN_USE", f"another command holds {path}", "try again")
        yield


@contextlib.contextmanager
def try_hold(path: Path, timeout: float = 0.2) -> Iterator[bool]:
    """Yield whether the lock was taken. Some timeout is always needed, to outwait an `is_held`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + timeout
    with path.open("a") as file:
        while not (taken := _try(file.fileno(), fcntl.LOCK_EX)) and time.monotonic() < deadline:
            time.sleep(0.005)
        try:
            yield taken
        finally:
            # A forked child, such as a data loader's worker, would otherwise keep it.
            fcntl.flock(file, fcntl.LOCK_UN)


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            return not _try(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
