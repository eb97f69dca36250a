"""`index.sqlite`: a cache of what is slow to derive. Any trouble with it is a miss."""

import contextlib
import hashlib
import marshal
import os
import sqlite3
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import peewee

from monte_core.ledger.files import stamp

# marshal reads a long status several times faster than JSON does, and is tied to Python's version.
_GENERATION = f"1:{sys.implementation.cache_tag}"
_SCHEMA = "CREATE TABLE IF NOT EXISTS cache (key TEXT PRIMARY KEY, value, checksum)"


class Index:
    def __init__(self, root: Path) -> None:
        self._path = path = root / "index.sqlite"
        self._database: Any = peewee.SqliteDatabase(str(path), timeout=2, pragmas={"synchronous": "off"})
        self._table: Any = peewee.Table("cache", ("key", "value", "checksum")).bind(self._database)

    def get(self, key: str) -> Any:
        key, table = f"{_GENERATION}:{key}", self._table
        with self._tolerant():
            for value, checksum in list(table.select(table.value, table.checksum).where(table.key == key).tuples()):
                if isinstance(value, bytes) and checksum == _checksum(key, value):
                    return marshal.loads(value)
        return None

    def put(self, key: str, value: Any) -> None:
        key, data = f"{_GENERATION}:{key}", marshal.dumps(value)
        with self._tolerant():
            self._table.insert(key=key, value=data, checksum=_checksum(key, data)).on_conflict_replace().execute()

    def cached(self, key: str, derive: Callable[[], Any]) -> Any:
        """Return what `derive` gave for this key, provided that this very monte derived it."""
        if (known := self.get(f"derived:{key}")) is None or known[0] != CODE_STAMP:
            self.put(f"derived:{key}", known := (CODE_STAMP, derive()))
        return known[1]

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            with contextlib.suppress(peewee.PeeweeException):
                if self._database.connect(reuse_if_open=True):
                    self._database.execute_sql(_SCHEMA)
            yield
        except (peewee.PeeweeException, sqlite3.Error, UnicodeError) as error:
            self._database.close()
            if "locked" not in str(error):
                with contextlib.suppress(OSError):
                    self._path.unlink()


def _code_stamp() -> str:
    """Return a value that changes with the core's code. Its version would not: a checkout keeps one across commits."""
    stamps = []
    for parent, folders, files in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__", "cli", "testing"})
        stamps += [stamp(f"{parent}/{name}") for name in sorted(files)]
    return hashlib.sha256(marshal.dumps(stamps, 2)).hexdigest()


def _checksum(key: str, value: bytes) -> int:
    """Sum a row, since SQLite does not notice a flipped byte in a value."""
    return zlib.crc32(value, zlib.crc32(key.encode()))


CODE_STAMP = _code_stamp()
