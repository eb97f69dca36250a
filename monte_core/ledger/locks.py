"""Locks that the system releases when their process dies.

These call flock directly, because a reader must be able to ask whether a lock is held without taking it.
"""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def hold(path: Path, patience: float = 0.2) -> Iterator[bool]:
    """Yield whether the lock was taken. Some patience is always needed, to outwait an `is_held`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience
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
