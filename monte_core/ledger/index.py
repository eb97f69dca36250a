"""`index.sqlite`: a cache of what is slow to derive. Any trouble with it is a miss."""

import contextlib
import marshal
import sqlite3
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import peewee

# Raise the number when a cached value would now be derived differently. marshal reads a long status several times
# faster than JSON does, and is tied to Python's version.
_GENERATION = f"1:{sys.implementation.cache_tag}"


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
        if (value := self.get(key)) is None:
            self.put(key, value := derive())
        return value

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            with contextlib.suppress(peewee.PeeweeException):
                if self._database.connect(reuse_if_open=True):
                    self._database.execute_sql(
                        "CREATE TABLE IF NOT EXISTS cache (key TEXT PRIMARY KEY, value, checksum)"
                    )
            yield
        except (peewee.PeeweeException, sqlite3.Error, UnicodeError) as error:
            self._database.close()
            if "locked" not in str(error):
                with contextlib.suppress(OSError):
                    self._path.unlink()


def _checksum(key: str, value: bytes) -> int:
    """SQLite does not notice a flipped byte in a value."""
    return zlib.crc32(value, zlib.crc32(key.encode()))
