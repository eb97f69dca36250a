"""`sqlite:///PATH`. A transaction makes each object appear whole, and the primary key makes it create-only."""

import contextlib
import io
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from monte_core.api import Progress, Refusal

_PART = 4 * 2**20
_SCHEMA = "CREATE TABLE IF NOT EXISTS parts (key TEXT, number INTEGER, data BLOB, PRIMARY KEY (key, number))"


class Sqlite:
    def __init__(self, url: str) -> None:
        self._path = url.removeprefix("sqlite://")

    def create(self, key: str, data: bytes) -> bool:
        return self._write(key, data)

    def read(self, key: str) -> bytes:
        return b"".join(self._parts(key))

    def upload(self, key: str, file: Path, *, link: bool = False, progress: Progress | None = None) -> bool:
        return self._write(key, file)

    def download(self, key: str, file: Path, *, progress: Progress | None = None) -> None:
        with file.open("wb") as target:
            target.writelines(self._parts(key))

    def size(self, key: str) -> int | None:
        with self._database() as database:
            [(size,)] = database.execute("SELECT sum(length(data)) FROM parts WHERE key = ?", (key,))
        return None if size is None else int(size)

    def list(self, prefix: str) -> dict[str, int]:
        query = "SELECT key, sum(length(data)) FROM parts WHERE instr(key, ?) = 1 GROUP BY key"
        with self._database() as database:
            return dict(database.execute(query, (prefix,)))

    def delete(self, key: str) -> None:
        with self._database() as database:
            database.execute("DELETE FROM parts WHERE key = ?", (key,))

    def _write(self, key: str, source: bytes | Path) -> bool:
        with (
            self._database() as database,
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
        ):
            # Part 0 is empty, so that an empty object has a row too.
            if not database.execute("INSERT OR IGNORE INTO parts VALUES (?, 0, x'')", (key,)).rowcount:
                return False
            parts = enumerate(iter(lambda: file.read(_PART), b""), start=1)
            database.executemany("INSERT INTO parts VALUES (?, ?, ?)", ((key, *part) for part in parts))
            return True

    def _parts(self, key: str) -> Iterator[bytes]:
        if self.size(key) is None:
            raise FileNotFoundError(key)
        with self._database() as database:
            for (data,) in database.execute("SELECT data FROM parts WHERE key = ? ORDER BY number", (key,)):
                yield data

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """One connection for each call, because calls come from several threads."""
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=20)) as database, database:
                database.execute(_SCHEMA)
                yield database
        except (sqlite3.Error, OSError) as error:
            raise Refusal("E_STORAGE", f"cannot use {self._path}: {error}", "check the path and its folder") from error
