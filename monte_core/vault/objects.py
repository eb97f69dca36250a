"""Moving hashed files to and from a Vault. Nothing fetched is trusted."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from monte_core.api import Console, Progress, Refusal, Storage
from monte_core.evidence.records import File, Files
from monte_core.ledger.files import flush, scratch_folder
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.records import damaged
from monte_core.ledger.store import Ledger, check_paths

T = TypeVar("T")
R = TypeVar("R")
_SHOWN_FROM = 32 * 2**20


def scheme_of(url: str) -> str:
    return match[1].lower() if (match := re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", url)) else "file"


def in_parallel(work: Callable[[T], R], items: Iterable[T], ending: Callable[[], None] = lambda: None) -> list[R]:
    """After a failure or Ctrl+C, `ending` is called before the work in hand is waited for."""
    pool = ThreadPoolExecutor(8)
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        ending()
        pool.shutdown(cancel_futures=True)


def transfer(console: Console, what: str, move: Callable[[str, Progress], R], sizes: dict[str, int]) -> list[R]:
    """Move files in parallel under one progress bar. A failure or Ctrl+C cancels those under way."""
    total, ended = sum(sizes.values()), threading.Event()
    moved = dict.fromkeys(sizes, 0)
    with contextlib.ExitStack() as exits:
        advance = exits.enter_context(console.progress(what, total // 2**20, "MiB")) if total >= _SHOWN_FROM else None

        def move_one(item: str) -> R:
            def progress(done: int) -> None:
                if ended.is_set():
                    raise CancelledError
                moved[item] = done
                if advance:
                    advance(sum(moved.values()) // 2**20)

            result = move(item, progress)
            progress(sizes[item])
            return result

        return in_parallel(move_one, sizes, ended.set)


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

    def read_if_there(self, key: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return self.storage.read(key)
        return None

    def create(self, key: str, data: bytes) -> bool:
        """True when the key holds these bytes, since a retried request may have lost to itself."""
        return self.storage.create(key, data) or self.read(key) == data

    def put_files(self, prefix: str, folder: Path, files: Files, stored: dict[str, int], *, link: bool = False) -> int:
        """Upload what the listing `stored` lacks, and add it there. The caller has checked the files' hashes."""
        wanted = {blob_key(prefix, files[path]): path for path in absent(prefix, files, stored)}

        def upload(key: str, progress: Progress) -> None:
            if key in stored:
                self.storage.delete(key)
            self.storage.upload(key, folder / wanted[key], link=link, progress=progress)
            stored[key] = files[wanted[key]].size

        transfer(self.console, "uploading", upload, {key: files[path].size for key, path in wanted.items()})
        return len(wanted)

    def get_files(self, prefix: str, files: Files, folder: Path) -> None:
        """No file takes its place until all have arrived and match. A missing one is `FileNotFoundError`."""
        check_paths(list(files), f"a record of {self.where(prefix)}")
        if clashes := files.keys() & {str(parent) for path in files for parent in Path(path).parents}:
            raise damaged(f"a record of {self.where(prefix)}", f"has {min(clashes)!r} as both a file and a folder")
        with scratch_folder(folder) as staging:

            def download(path: str, progress: Progress) -> None:
                key = blob_key(prefix, files[path])
                (staging / path).parent.mkdir(parents=True, exist_ok=True)
                self.storage.download(key, staging / path, progress=progress)
                with ThreadPoolExecutor(1) as disk:
                    flushed = disk.submit(flush, staging / path)
                    if hash_file(staging / path) != files[path]:
                        raise damaged(f"{self.where(key)}, which holds {path},", "fails its hash")
                    flushed.result()

            transfer(self.console, "downloading", download, {path: file.size for path, file in files.items()})
            for path in files:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / path).replace(folder / path)

    def damaged_blobs(self, sizes: dict[str, int]) -> list[str]:
        """Download each key's object, and return the keys that are not the hash of what came."""
        with scratch_folder(self.ledger.root / "checking") as scratch:

            def is_whole(key: str, progress: Progress) -> bool:
                copy = scratch / key.replace("/", "-")
                try:
                    self.storage.download(key, copy, progress=progress)
                    return hash_file(copy).hash == f"sha256:{key.rpartition('/')[2]}"
                finally:
                    copy.unlink(missing_ok=True)

            whole = transfer(self.console, "checking", is_whole, sizes)
        return [key for key, ok in zip(sizes, whole, strict=True) if not ok]
