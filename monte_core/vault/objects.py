"""Moving hashed files to and from a Vault. Nothing fetched is trusted."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from monte_core.api import Console, Refusal, Storage
from monte_core.evidence.records import File, Files
from monte_core.ledger.files import flush, scratch_folder
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.records import damaged
from monte_core.ledger.store import Ledger

T = TypeVar("T")
R = TypeVar("R")
_SHOWN_FROM = 32 * 2**20


def scheme_of(url: str) -> str:
    return match[1].lower() if (match := re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", url)) else "file"


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(4)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def blob_key(prefix: str, file: File) -> str:
    digest = file.hash.removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise damaged(f"a record under {prefix}", f"pins {file.hash!r}, which is not a hash")
    return prefix + digest


def absent(prefix: str, files: Files, stored: dict[str, int]) -> list[str]:
    """The paths whose bytes a listing lacks, or has at the wrong size."""
    return [path for path, file in files.items() if stored.get(blob_key(prefix, file)) != file.size]


class Vault:
    def __init__(self, url: str, open_storage: Callable[[str], Storage], ledger: Ledger, console: Console) -> None:
        self.url = url.rstrip("/")
        self.ledger = ledger
        self.console = console
        self._open_storage = open_storage

    @cached_property
    def storage(self) -> Storage:
        return self._open_storage(self.url)

    def where(self, key: str) -> str:
        return f"{self.url}/{key}"

    def read(self, key: str) -> bytes:
        try:
            return self.storage.read(key)
        except FileNotFoundError as error:
            raise Refusal("E_NOT_FOUND", f"the Vault no longer holds {self.where(key)}", "monte sync") from error

    def create(self, key: str, data: bytes) -> bool:
        """True when the key holds these bytes, since a retried request may have lost to itself."""
        return self.storage.create(key, data) or self.read(key) == data

    def put_files(self, prefix: str, folder: Path, files: Files, stored: dict[str, int], *, link: bool = False) -> int:
        """Upload what the listing `stored` lacks, and add it there. The caller has checked the files' hashes."""
        wanted = {blob_key(prefix, files[path]): path for path in absent(prefix, files, stored)}

        def upload(key: str) -> int:
            if key in stored:
                self.storage.delete(key)
            self.storage.upload(key, folder / wanted[key], link=link)
            stored[key] = files[wanted[key]].size
            return stored[key]

        self._transfer("uploading", upload, {key: files[path].size for key, path in wanted.items()})
        return len(wanted)

    def get_files(self, prefix: str, files: Files, folder: Path) -> None:
        """No file takes its place until all have arrived and match. A missing one is `FileNotFoundError`."""
        with scratch_folder(folder) as staging:

            def download(path: str) -> int:
                key = blob_key(prefix, files[path])
                (staging / path).parent.mkdir(parents=True, exist_ok=True)
                self.storage.download(key, staging / path)
                if hash_file(staging / path) != files[path]:
                    raise damaged(f"{self.where(key)}, which holds {path},", "fails its hash")
                flush(staging / path)
                return files[path].size

            self._transfer("downloading", download, {path: file.size for path, file in files.items()})
            for path in files:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / path).replace(folder / path)

    def _transfer(self, what: str, move: Callable[[str], int], sizes: dict[str, int]) -> None:
        if sum(sizes.values()) < _SHOWN_FROM:
            in_parallel(move, sizes)
            return
        moved: list[int] = []
        with self.console.progress(what, sum(sizes.values()) // 2**20, "MiB") as advance:

            def tracked(item: str) -> None:
                moved.append(move(item))
                advance(sum(moved) // 2**20)

            in_parallel(tracked, sizes)
