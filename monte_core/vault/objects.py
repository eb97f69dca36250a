"""Moving hashed files to and from a Vault. Nothing fetched is trusted."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from monte_core.api import CanLocate, Console, Progress, Refusal, Storage
from monte_core.api._disk import flush
from monte_core.evidence.records import Files
from monte_core.ledger.encoding import damaged
from monte_core.ledger.files import scratch_folder
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.store import Ledger, check_paths
from monte_core.vault import keys

T = TypeVar("T")
R = TypeVar("R")
Relay = Callable[[str, bytes], None] | None

_SHOWN_FROM = 32 * 2**20


def scheme_of(url: str) -> str:
    return match[1].lower() if (match := re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", url)) else "file"


def in_parallel(work: Callable[[T], R], items: Iterable[T], ending: Callable[[], None] = lambda: None) -> list[R]:
    """Do the work on eight threads. After a failure or Ctrl+C, `ending` is called before the rest is waited for."""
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


def absent(prefix: str, files: Files, stored: dict[str, int]) -> list[str]:
    """List the paths whose bytes a listing lacks, or has at the wrong size."""
    return [path for path, file in files.items() if stored.get(keys.blob(prefix, file)) != file.size]


class Vault:
    def __init__(
        self, url: str, open_storage: Callable[[str], Storage], ledger: Ledger, console: Console, before_ticket: Relay
    ) -> None:
        self.url = url.rstrip("/")
        self.ledger = ledger
        self.console = console
        self.before_ticket = before_ticket
        """Given when this is only a box's copy: it has the real Vault decide, and brings the winner here."""
        self._open_storage = open_storage

    @cached_property
    def storage(self) -> Storage:
        return self._open_storage(self.url)

    @property
    def is_inside_the_root(self) -> bool:
        folder = Path(self.url.removeprefix("file://"))
        return scheme_of(self.url) == "file" and folder.resolve().is_relative_to(self.ledger.root)

    @property
    def is_on_this_disk(self) -> bool:
        folder = Path(self.url.removeprefix("file://"))
        if scheme_of(self.url) != "file":
            return False
        return not folder.exists() or folder.stat().st_dev == self.ledger.root.stat().st_dev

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
        """Create an object, and return whether the key now holds these bytes: a retried request may lose to itself."""
        return self.storage.create(key, data) or self.read(key) == data

    def put_files(self, prefix: str, folder: Path, files: Files, stored: dict[str, int], *, link: bool = False) -> int:
        """Upload what the listing `stored` lacks, and add it there. The caller has checked the files' hashes."""
        wanted = {keys.blob(prefix, files[path]): path for path in absent(prefix, files, stored)}

        def upload(key: str, progress: Progress) -> None:
            if key in stored:
                self.storage.delete(key)
            self.storage.upload(key, folder / wanted[key], link=link, progress=progress)
            stored[key] = files[wanted[key]].size

        transfer(self.console, "uploading", upload, {key: files[path].size for key, path in wanted.items()})
        return len(wanted)

    def get_files(self, prefix: str, files: Files, folder: Path) -> None:
        """Download files, placing none until all have arrived and match. A missing one is `FileNotFoundError`."""
        check_paths(list(files), f"a record of {self.where(prefix)}")
        if clashes := files.keys() & {str(parent) for path in files for parent in Path(path).parents}:
            raise damaged(f"a record of {self.where(prefix)}", f"has {min(clashes)!r} as both a file and a folder")
        with scratch_folder(folder) as staging:

            def download(path: str, progress: Progress) -> None:
                key = keys.blob(prefix, files[path])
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
        """Read each key's object, and return the keys that are not the hash of what came."""
        with scratch_folder(self.ledger.scratch_parent / "checking") as scratch:

            def is_sound(key: str, progress: Progress) -> bool:
                if isinstance(self.storage, CanLocate):
                    return hash_file(self.storage.locate(key)).hash == keys.blob_hash(key)
                copy = scratch / key.replace("/", "-")
                try:
                    self.storage.download(key, copy, progress=progress)
                    return hash_file(copy).hash == keys.blob_hash(key)
                finally:
                    copy.unlink(missing_ok=True)

            sound = transfer(self.console, "checking", is_sound, sizes)
        return [key for key, ok in zip(sizes, sound, strict=True) if not ok]
