"""The laptop's end of a conversation with the agent on a box."""

import contextlib
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from monte_core.api import Code, Json, Refusal
from monte_core.boxes.cloud import address_of, look, provider_of
from monte_core.boxes.connection import Connection, Unreachable
from monte_core.boxes.records import Box, Installed
from monte_core.boxes.watchdog import AGENT
from monte_core.context import Context
from monte_core.remote import wire
from monte_core.remote.events import Replay, unwrap
from monte_core.vault.objects import scheme_of

_AWS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION", "DEFAULT_REGION", "EC2_METADATA_DISABLED")
_VARIABLES = {
    "s3": tuple(f"AWS_{name}" for name in (*_AWS, "ENDPOINT_URL", "ENDPOINT_URL_S3")),
    "gs": ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "STORAGE_EMULATOR_HOST"),
    "wandb": ("WANDB_API_KEY", "WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_MODE", "WANDB_PROJECT"),
    "mlflow": tuple(f"MLFLOW_TRACKING_{name}" for name in ("URI", "TOKEN", "USERNAME", "PASSWORD")),
}
"""What a run is given when it uses a storage scheme or a tracker."""
_NAMES_A_FILE = {"GOOGLE_APPLICATION_CREDENTIALS"}
_RECONNECTS = 45
_MOST_DROPS = 100


def is_carried(context: Context) -> bool:
    return scheme_of(context.vault.url) == "file"


@contextlib.contextmanager
def connected(context: Context, box: Box, code: Code) -> Iterator[Connection]:
    box, machine = look(context, box)
    try:
        address = address_of(context, box, machine)
    except Refusal as refusal:
        raise Refusal(code, refusal.cause, refusal.fix) from None
    with contextlib.closing(Connection(box.name, address, box.home / "host_key", code)) as connection:
        yield connection


class Link:
    def __init__(self, context: Context, box: Box, connection: Connection, installed: Installed, spool: Path) -> None:
        self.context, self.box, self.spool, self._connection = context, box, spool, connection
        self._replay = Replay(context.console)
        self._pipe = connection.start([f"{installed.release}/bin/python", "-P", "-m", AGENT, installed.folder])
        self._reader = io.BufferedReader(self._pipe, 1 << 20)

    def call(self, request: str, files: Sequence[Path] = (), /, **arguments: Any) -> Any:
        return self.fetch(request, files, **arguments)[0]

    def fetch(self, request: str, files: Sequence[Path] = (), /, **arguments: Any) -> tuple[Any, list[Path]]:
        """The answer, and the files that came with it."""
        self.send({"request": request, "arguments": arguments}, files)
        with self._watched():
            while "outcome" not in (received := wire.receive(self._reader, self.spool))[0]:
                self._replay(received[0].get("event", {}))
        return unwrap(received[0]["outcome"]), received[1]

    def send(self, message: Json, files: Sequence[Path] = ()) -> None:
        with self._watched():
            wire.send(self._pipe, message, files)

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        with self._connection.network():
            try:
                yield
            except (EOFError, ConnectionError):
                channel = self._pipe.channel
                if channel.status_event.wait(2) and channel.exit_status > 0:
                    cause = f"monte does not work on box {self.box.name}: {self._pipe.errors()[-300:]}"
                    raise Refusal(self._connection.code, cause, f"monte box up {self.box.name}") from None
                raise

    def close(self) -> None:
        self._replay.close()
        self._pipe.close()


@contextlib.contextmanager
def talking(
    context: Context, box: Box, connection: Connection, installed: Installed, variables: Iterable[str] = ()
) -> Iterator[Link]:
    greeting = _greeting(context, box, installed, variables)
    with wire.spool_in(box.home) as spool:
        with connection.network():
            link = Link(context, box, connection, installed, spool)
        with contextlib.closing(link):
            link.send(greeting)
            yield link


@contextlib.contextmanager
def linked(context: Context, box: Box, code: Code, variables: Iterable[str] = ()) -> Iterator[Link]:
    if not (installed := box.installed):
        raise Refusal(code, f"box {box.name} is not prepared", f"monte box up {box.name}")
    with connected(context, box, code) as connection, talking(context, box, connection, installed, variables) as link:
        yield link


def attempts(
    context: Context, box: Box, variables: Iterable[str] = (), first: Link | None = None
) -> Iterator[contextlib.AbstractContextManager[Link]]:
    """`for attempt in attempts(...): with attempt as link: ...` repeats the block until no connection drops in it."""
    done = False

    @contextlib.contextmanager
    def attempt(link: Link | None, *, again: bool) -> Iterator[Link]:
        nonlocal done
        with contextlib.ExitStack() as exits:
            link = link or _patiently(lambda: exits.enter_context(linked(context, box, "E_REMOTE", variables)), again)
            try:
                yield link
                done = True
            except Unreachable as refusal:
                context.console.warn(f"{refusal.cause}; connecting again")

    yield attempt(first, again=False)
    for _ in range(_MOST_DROPS):
        if done:
            return
        yield attempt(None, again=True)
    if not done:
        raise Refusal("E_REMOTE", f"the connection to box {box.name} keeps dropping", "monte box status")


def _patiently(connect: Callable[[], Link], again: bool) -> Link:
    # Counted in tries and not by the clock, which runs on while a laptop sleeps.
    for tried in range(_RECONNECTS if again else 0):
        try:
            return connect()
        except Refusal as refusal:
            # The provider is asked for the address, and is out of reach too when the laptop's network is down.
            if not isinstance(refusal, Unreachable) and refusal.code != "E_BOX":
                raise
        time.sleep(min(0.2 * 2**tried, 15))
    return connect()


def tracker_variables(trackers: Iterable[str]) -> list[str]:
    return [name for tracker in trackers for name in _VARIABLES.get(tracker, ())]


def provider_keys(context: Context, box: Box) -> tuple[str, ...]:
    return tuple(getattr(provider_of(context, box.record), "key_variables", ()))


def search_path(installed: Installed) -> list[str]:
    return [f"{installed.release}/bin", installed.scripts, f"{installed.folder}/uv/bin"]


def _greeting(context: Context, box: Box, installed: Installed, variables: Iterable[str]) -> Json:
    names = {*variables, *box.setup.pass_env, *_VARIABLES.get(scheme_of(context.vault.url), ())}
    keys = {os.environ.get(name, "").strip() for name in provider_keys(context, box)} - {""}
    given = {name: value for name in names if (value := os.environ.get(name)) and not any(key in value for key in keys)}
    files = {name: Path(given.pop(name)) for name in _NAMES_A_FILE & given.keys()}
    settings = {
        f"MONTE_{name.upper()}": ",".join(value) if isinstance(value, tuple) else str(value)
        for name, value in attrs.asdict(context.settings, recurse=False).items()
        if value not in (None, ())
    }
    return {
        "name": box.name,
        "env": given | settings,
        "files": {name: path.read_text() for name, path in files.items() if os.path.isfile(path)},  # noqa: PTH113
        "path": search_path(installed),
        "carried": is_carried(context),
    }
