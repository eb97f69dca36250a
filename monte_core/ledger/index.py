"""`index.sqlite`: a cache of what is slow to derive. Any trouble with it is a miss."""

import contextlib
import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import peewee

# Raise this when a cached value would now be derived differently.
_GENERATION = 1


class Index:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = peewee.SqliteDatabase(str(path), timeout=2, pragmas={"synchronous": "off"})
        self._table = peewee.Table("cache", ("key", "value", "checksum")).bind(self._database)

    def get(self, key: str) -> Any:
        key = f"{_GENERATION}:{key}"
        with self._tolerant():
            for value, checksum in self._table.select(self._table.value, self._table.checksum).where(
                self._table.key == key
            ).tuples():
                if isinstance(value, bytes) and checksum == zlib.crc32(value, zlib.crc32(key.encode())):
                    return json.loads(value)
        return None

    def put(self, key: str, value: Any) -> None:
        key, data = f"{_GENERATION}:{key}", json.dumps(value, separators=(",", ":")).encode()
        checksum = zlib.crc32(data, zlib.crc32(key.encode()))
        with self._tolerant():
            self._table.insert(key=key, value=data, checksum=checksum).on_conflict_replace().execute()

    def cached(self, key: str, derive: Callable[[], Any]) -> Any:
        if (value := self.get(key)) is None:
            self.put(key, value := derive())
        return value

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            with contextlib.suppress(peewee.PeeweeException):
                if self._database.connect(reuse_if_open=True):
                    self._database.execute_sql("CREATE TABLE IF NOT EXISTS cache (key TEXT PRIMARY KEY, value, checksum)")
            yield
        except (peewee.PeeweeException, sqlite3.Error, UnicodeError) as error:
            self._database.close()
            if "locked" not in str(error):
                with contextlib.suppress(OSError):
                    self._path.unlink()
