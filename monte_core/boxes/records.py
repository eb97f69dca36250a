"""What this data root knows about its boxes. Nothing here uses the network or loads a plugin.

boxes/TAG/box.json        written before the launch, and never changed
boxes/TAG/seen.json       the provider's latest word
boxes/TAG/setup.json      what the user asked to have installed
boxes/TAG/installed.json  what is installed
boxes/TAG/host_key        pinned on first contact
boxes/TAG/pending/JOB     names the experiment of a job whose results are not all in the Vault yet
"""

import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import attrs

from monte_core import views
from monte_core.api import Json, Refusal
from monte_core.evidence.history import Run
from monte_core.ledger.encoding import encode, read_record
from monte_core.ledger.files import names_in, staged_file

if TYPE_CHECKING:
    from monte_core.context import Context

T = TypeVar("T")
State = Literal["requested", "booting", "active", "unhealthy", "foreign", "ending", "ended"]

_GRACE = timedelta(minutes=30)
"""The watchdog counts the lifetime from the first boot, which may come this long after the launch."""


@attrs.frozen(kw_only=True)
class Rental:
    type: str
    region: str
    price: float
    idle_minutes: float
    max_hours: float


@attrs.frozen(kw_only=True)
class BoxRecord:
    tag: str
    name: str
    provider: str
    options: Json
    launched: str
    folder: str
    """On the box. It may start with `~`."""
    rental: Rental | None = None
    """None for a machine that the user already had."""


@attrs.frozen(kw_only=True)
class Seen:
    state: State
    since: str
    instance: str | None = None


@attrs.frozen(kw_only=True)
class Setup:
    python: str | None = None
    stacks: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Installed:
    fingerprint: str
    release: str
    """The folder of its virtual environment."""
    folder: str
    scripts: str
    machine: str
    """The identity of the box's data root, which its runs record."""
    stacks: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Box:
    home: Path
    record: BoxRecord
    seen: Seen

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def state(self) -> State:
        """As last seen."""
        return self.seen.state

    @property
    def price(self) -> float | None:
        """US dollars an hour."""
        return self.record.rental.price if self.record.rental else None

    @property
    def launched(self) -> datetime:
        return datetime.fromisoformat(self.record.launched)

    @property
    def latest_end(self) -> datetime | None:
        rental = self.record.rental
        return self.launched + timedelta(hours=rental.max_hours) + _GRACE if rental else None

    @property
    def ended(self) -> datetime | None:
        """No earlier than the true end: when the watchdog ends a box, nobody here sees the moment."""
        if self.state != "ended":
            return None
        if self.record.rental and not self.seen.instance:
            return self.launched
        noticed = datetime.fromisoformat(self.seen.since)
        return min(noticed, self.latest_end or noticed)

    def spend(self, since: datetime | None = None) -> float | None:
        """US dollars of wall-clock time, idle time included."""
        start = max(since or self.launched, self.launched)
        hours = max((self.ended or datetime.now(UTC)) - start, timedelta()) / timedelta(hours=1)
        return None if self.price is None else hours * self.price

    @property
    def setup(self) -> Setup:
        return _optional(self.home / "setup.json", Setup) or Setup()

    @property
    def installed(self) -> Installed | None:
        return _optional(self.home / "installed.json", Installed)

    def pending(self) -> dict[Path, str]:
        found = {}
        for job in names_in(self.home / "pending"):
            with contextlib.suppress(FileNotFoundError):
                found[self.home / "pending" / job] = (self.home / "pending" / job).read_text()
        return found

    def note(self, record: Seen | Setup | Installed) -> "Box":
        with staged_file(self.home / f"{type(record).__name__.lower()}.json") as file:
            file.write_bytes(encode(record))
        return attrs.evolve(self, seen=record) if isinstance(record, Seen) else self

    def as_json(self) -> views.Box:
        rental = self.record.rental
        return {
            "name": self.name,
            "tag": self.record.tag,
            "provider": self.record.provider,
            "instance": self.seen.instance,
            "state": self.state,
            "type": rental.type if rental else None,
            "region": rental.region if rental else None,
            "price": self.price,
            "spend": self.spend(),
            "idle_minutes": rental.idle_minutes if rental else None,
            "max_hours": rental.max_hours if rental else None,
            "launched": self.record.launched,
            "ended": self.ended.isoformat(timespec="milliseconds") if self.ended else None,
        }


def known_boxes(context: "Context") -> list[Box]:
    """Oldest first, ended ones included."""
    homes = (context.root / "boxes" / tag for tag in names_in(context.root / "boxes"))
    return [read_box(home) for home in homes if (home / "box.json").exists()]


def read_box(home: Path) -> Box:
    record = read_record(home / "box.json", BoxRecord)
    first = Seen(state="requested" if record.rental else "active", since=record.launched)
    return Box(home=home, record=record, seen=_optional(home / "seen.json", Seen) or first)


def open_boxes(context: "Context") -> list[Box]:
    return [box for box in known_boxes(context) if box.state != "ended"]


def choose_box(context: "Context", name: str | None, code: Literal["E_BOX", "E_REMOTE"]) -> Box:
    """The box with this name, tag or instance id, or the only one."""
    boxes = open_boxes(context)
    found = [box for box in boxes if name is None or name in (box.name, box.record.tag, box.seen.instance)]
    if len(found) > 1:
        names = ", ".join(box.record.tag if name else box.name for box in found)
        raise Refusal(code, f"there are several boxes: {names}", "name one" if code == "E_BOX" else "add --box NAME")
    if not found and name is not None:
        cause = f"this data root has no box {name!r}, and monte never touches a foreign instance"
        raise Refusal(code, cause, "monte box status")
    if not found:
        raise Refusal(code, "there is no box", "monte box up, or monte box add HOST")
    return found[0]


def run_costs(context: "Context", runs: Iterable[Run]) -> dict[str, float]:
    """Price each run's own time at its box's rate. A box's name can be used again once it has ended."""
    boxes, costs = known_boxes(context), {}
    for run in runs:
        began = datetime.fromisoformat(run.started.time)
        box = next((box for box in reversed(boxes) if box.name == run.started.box and box.launched <= began), None)
        if box and box.price is not None and run.outcome and run.outcome.seconds is not None:
            costs[run.id] = box.price * run.outcome.seconds / 3600
    return costs


def _optional(path: Path, cls: type[T]) -> T | None:
    return read_record(path, cls) if path.exists() else None
