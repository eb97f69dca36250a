"""`Storage` over an asynchronous fsspec file system."""

import abc
import asyncio
import base64
import concurrent.futures
import contextlib
import re
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

from monte_core.api._errors import Json, Refusal
from monte_core.api._storage import Progress

_TIMEOUT = 16.0
"""Seconds of silence before a call fails. Left alone, s3fs and gcsfs retry a silent endpoint for seven minutes."""
_LARGE = 8 * 2**20
_LARGE_AT_ONCE = 2

_Call = Callable[[Any], Coroutine[Any, Any, Any]]


class FsspecStorage(abc.ABC):
    """A `Storage` at `SCHEME://BUCKET[/PREFIX]`. The file system must honour `mode="create"` atomically."""

    def __init__(self, url: str) -> None:
        scheme, _, path = url.rstrip("/").partition("://")
        if not re.fullmatch(r"\w[\w.-]*(/(?!\.\.?(/|$))[^/?#]+)*", path):
            # The URL is not repeated, because one with a password in it ends here.
            raise Refusal("E_STORAGE", f"the {scheme} URL is malformed", f"write it as {scheme}://BUCKET/PREFIX")
        self._url, self._root = url, path
        self._system: Any = None
        self._connecting = threading.Lock()
        self._large_transfers = threading.Semaphore(_LARGE_AT_ONCE)
        self._bucket_exists = self._create_only_works = False
        self._silent_until = 0.0

    @abc.abstractmethod
    def connect(self) -> Any:
        """The file system, with `use_listings_cache=False`. It is asked for once, on first use."""

    def classify(self, error: Exception) -> Exception:
        """Turn the library's error into `FileExistsError`, `PermissionError` or `NoCredentials` where it is one."""
        return error

    def upload_options(self, size: int) -> Json:
        """Keywords for `put_file` that bound its memory."""
        return {}

    def download_options(self) -> Json:
        """Keywords for `get_file` that bound its memory."""
        return {}

    def create(self, key: str, data: bytes) -> bool:
        def write() -> bool:
            return self._write(lambda system: system._pipe_file(self._path(key), data, mode="create"))

        if self._create_only_works:
            return write()
        # Some compatible servers overwrite silently, which would let two machines each win one claim.
        if self.size(key) is not None or not write():
            return False
        if write():
            fix = "use a server that supports conditional writes"
            raise Refusal("E_STORAGE", f"{self._url} overwrites an object despite a create-only write", fix)
        self._create_only_works = True
        return True

    def read(self, key: str) -> bytes:
        data: bytes = self._on_object(lambda system: system._cat_file(self._path(key)))
        return data

    def upload(self, key: str, file: Path, *, link: bool = False, progress: Progress | None = None) -> bool:
        with self._errors():
            size = file.stat().st_size
        # Create-only is judged when the last part arrives, so a loser would send everything first.
        if size > _LARGE and self.size(key) is not None:
            return False
        with self._transfer_slot(size, progress) as callback:
            options = {**self.upload_options(size), "callback": callback, "mode": "create"}
            return self._write(lambda system: system._put_file(str(file), self._path(key), **options), long=True)

    def download(self, key: str, file: Path, *, progress: Progress | None = None) -> None:
        size = self.size(key)
        if size is None:
            raise FileNotFoundError(key)
        with self._transfer_slot(size, progress) as callback:
            options = {**self.download_options(), "callback": callback}
            self._on_object(lambda system: system._get_file(self._path(key), str(file), **options), long=True)

    def size(self, key: str) -> int | None:
        try:
            info = self._on_object(lambda system: system._info(self._path(key)))
        except FileNotFoundError:
            return None
        return int(info["size"]) if info["type"] == "file" else None

    def list(self, prefix: str) -> dict[str, int]:
        return {key: int(info["size"]) for key, info in self._details(prefix).items()}

    def list_md5(self, prefix: str) -> dict[str, str]:
        # Google gives it in base64. S3's ETag is one, unless the object is encrypted by KMS or came in parts.
        return {
            key: base64.b64decode(info["md5Hash"]).hex() if info.get("md5Hash") else info.get("ETag", "").strip('"')
            for key, info in self._details(prefix).items()
        }

    def _details(self, prefix: str) -> dict[str, Json]:
        found = self._on_bucket(lambda system: system._find(self._root, prefix=prefix, detail=True), long=True)
        # A name that ends in a slash is a folder made in the provider's console.
        return {path.removeprefix(self._path("")): info for path, info in found.items() if not path.endswith("/")}

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._on_object(lambda system: system._rm_file(self._path(key)))

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"

    @contextlib.contextmanager
    def _transfer_slot(self, size: int, progress: Progress | None) -> Iterator[Any]:
        """Wait until there is memory for a transfer, and yield its fsspec callback."""
        from fsspec.callbacks import Callback

        with self._large_transfers if size > _LARGE else contextlib.nullcontext():
            yield Callback(hooks={"progress": lambda size, done: progress(done)} if progress else None)

    def _write(self, call: _Call, *, long: bool = False) -> bool:
        try:
            self._on_bucket(call, long=long)
        except FileExistsError:
            return False
        return True

    def _on_object(self, call: _Call, *, long: bool = False) -> Any:
        """Make a call whose "not found" may mean the object or the bucket."""
        try:
            return self._run(call, long=long)
        except FileNotFoundError:
            if not self._bucket_exists:
                self._on_bucket(self._probe)
            raise

    def _on_bucket(self, call: _Call, *, long: bool = False) -> Any:
        """Make a call whose "not found" can only mean the bucket."""
        try:
            result = self._run(call, long=long)
        except FileNotFoundError as error:
            fix = "correct the URL, or create the bucket: monte never does"
            raise Refusal("E_STORAGE", f"the bucket of {self._url} does not exist", fix) from error
        self._bucket_exists = True
        return result

    async def _probe(self, system: Any) -> None:
        """List an empty prefix, which needs no right on the rest of the bucket."""
        await system._find(self._root, prefix=".probe/")

    def _run(self, call: _Call, *, long: bool) -> Any:
        """Wait for a call. A long one may take any time, so long as the endpoint still answers a probe."""
        with self._errors():
            if time.monotonic() < self._silent_until:
                raise TimeoutError  # Calls queued behind a silent one must not each wait again.
            with self._connecting:
                self._system = self._system or self.connect()

            def start(call: _Call) -> "concurrent.futures.Future[Any]":
                return asyncio.run_coroutine_threadsafe(call(self._system), self._system.loop)

            work = start(call)
            try:
                while long and not concurrent.futures.wait([work], _TIMEOUT / 4).done:
                    self._result(start(self._probe), _TIMEOUT * 3 / 4, unless=work)
                return self._result(work, _TIMEOUT, unless=work)
            finally:
                work.cancel()

    def _result(
        self, future: "concurrent.futures.Future[Any]", seconds: float, *, unless: "concurrent.futures.Future[Any]"
    ) -> Any:
        """Wait for a future's result, or return None if `unless` ends first."""
        try:
            if not concurrent.futures.wait({future, unless}, seconds, concurrent.futures.FIRST_COMPLETED).done:
                self._silent_until = time.monotonic() + _TIMEOUT / 2
                raise TimeoutError
            return future.result() if future.done() else None
        finally:
            future.cancel()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as raised:
            match error := self.classify(raised):
                case OSError(filename=str()):
                    cause, fix = f"a transfer with {self._url} failed: {error}", "check the local path"
                case Refusal() | FileNotFoundError() | FileExistsError():
                    raise error from None
                case PermissionError():
                    cause = f"{self._url} rejected the credentials: {error}"
                    fix = "use credentials that may list, read, write and delete there"
                case TimeoutError():
                    cause = f"{self._url} did not answer within {_TIMEOUT:g} s"
                    fix = "check the network and the endpoint, then try again"
                case _:
                    cause = f"{self._url} failed: {str(error) or type(error).__name__}"
                    fix = "check the network, the endpoint and the credentials, then try again"
            raise Refusal("E_STORAGE", cause, fix) from raised
