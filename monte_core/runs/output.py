"""A run's log, and the relay that copies its processes' output there without secrets or sealed text."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from monte_core.registry.settings import secret_values

_TAIL_BYTES = 600


@attrs.define
class Follower:
    """Reads the whole lines that have been added to a file."""

    path: Path
    offset: int = 0

    def lines(self, *, last: bool = False) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                data = file.read()
        except FileNotFoundError:
            return b""
        data = data if last else data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        self.offset += len(data)
        return data


@contextlib.contextmanager
def repeating(tick: Callable[[], None], every: float = 0.2) -> Iterator[None]:
    """Call `tick` from a thread until the block ends."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(every):
            # A full disk or a closed pipe is for the main thread to meet and report.
            with contextlib.suppress(OSError):
                tick()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Log:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._followed: list[Follower] = []
        self._sealed = False
        self._recent = b""
        self._lock = threading.RLock()
        self._secrets = secret_values()

    def redact(self, text: str) -> str:
        for name, secret in self._secrets.items():
            text = text.replace(secret, f"[{name}]")
        return text

    def write(self, text: str) -> None:
        if self._path:
            with self._lock, self._path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(self.redact(text))

    def follow(self, path: Path) -> None:
        with self._lock:
            if not self._sealed:
                self.relay()
                self._followed.append(Follower(path))

    def relay(self, *, last: bool = False) -> None:
        with self._lock:
            for follower in self._followed:
                if data := follower.lines(last=last):
                    self._recent = (self._recent + data)[-4 * _TAIL_BYTES :]
                    self.write(data.decode(errors="replace"))

    def tail(self) -> str:
        if self._sealed:
            return "its output is withheld, because it has seen sealed tasks"
        self.relay(last=True)
        return (
            " ".join(self.redact(self._recent.decode(errors="replace")).split())[-_TAIL_BYTES:] or "it printed nothing"
        )

    @contextlib.contextmanager
    def sealed(self) -> Iterator[None]:
        """A process that may have seen a sealed task is never quoted again."""
        with self._lock:
            self.relay(last=True)
            self._followed.clear()
            self._sealed = True
        try:
            yield
        finally:
            self._sealed = False
