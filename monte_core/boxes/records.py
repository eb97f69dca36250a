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
from typing import Literal, TypeVar

import attrs

from monte_core import views
from monte_core.api import Json, Refusal
from monte_core.context import Context
from monte_core.evidence.history import Run
from monte_core.evidence.loops import has_more
from monte_core.ledger.encoding import encode, read_record
from monte_core.ledger.files import names_in, staged_file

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

    @property
    def search_path(self) -> list[str]:
        return [f"{self.release}/bin", self.scripts, f"{self.folder}/uv/bin"]


_FILES = {Seen: "seen.json", Setup: "setup.json", Installed: "installed.json"}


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
        return self.seen.state

    @property
    def price(self) -> float | None:
        """Its price in US dollars an hour."""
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
        """When it ended, or later: when the watchdog ends a box, nobody here sees the moment."""
        if self.state != "ended":
            return None
        if self.record.rental and not self.seen.instance:
            return self.launched
        noticed = datetime.fromisoformat(self.seen.since)
        return min(noticed, self.latest_end or noticed)

    def spend(self, since: datetime | None = None) -> float | None:
        """Return the US dollars that its wall-clock time has cost, idle time included."""
        start = max(since or self.launched, self.launched)
        hours = max((self.ended or datetime.now(UTC)) - start, timedelta()) / timedelta(hours=1)
        return None if self.price is None else hours * self.price

    @property
    def setup(self) -> Setup:
        return _optional(self.home, Setup) or Setup()

    @property
    def installed(self) -> Installed | None:
        return _optional(self.home, Installed)

    def pending(self) -> dict[Path, str]:
        found = {}
        for job in names_in(self.home / "pending"):
            with contextlib.suppress(FileNotFoundError):
                found[self.home / "pending" / job] = (self.home / "pending" / job).read_text()
        return found

    def note(self, record: Seen | Setup | Installed) -> "Box":
        with staged_file(self.home / _FILES[type(record)]) as file:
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


def known_boxes(context: Context, name: str | None = None) -> list[Box]:
    """List every box, or those with this name or tag: oldest first, ended ones included."""
    homes = (context.root / "boxes" / tag for tag in names_in(context.root / "boxes"))
    boxes = (read_box(home) for home in homes if (home / "box.json").exists())
    return [box for box in boxes if name in (None, box.name, box.record.tag)]


def read_box(home: Path) -> Box:
    record = read_record(home / "box.json", BoxRecord)
    first = Seen(state="requested" if record.rental else "active", since=record.launched)
    return Box(home=home, record=record, seen=_optional(home, Seen) or first)


def open_boxes(context: Context, name: str | None = None) -> list[Box]:
    return [box for box in known_boxes(context, name) if box.state != "ended"]


def pending_boxes(context: Context, experiment: str | None) -> list[Box]:
    """List the boxes that may hold results of an experiment, or of any, that are not here yet."""
    return [box for box in known_boxes(context) if any(experiment in (None, name) for name in box.pending().values())]


def choose_box(context: Context, name: str | None, code: Literal["E_BOX", "E_REMOTE"]) -> Box:
    """Return the box with this name, tag or instance id, or the only one."""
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


def box_running(context: Context, run: Run) -> Box | None:
    """Return the box to ask about a run, or None if it is on none, or is over and so has its log in the Vault."""
    is_over = run.status not in ("running", "abandoned")
    for box in known_boxes(context) if run.started.box else ():
        if (installed := box.installed) and installed.machine == run.started.machine:
            # Its loop may be between two runs.
            if is_over and not (has_more(run) and run.plan.experiment in box.pending().values()):
                return None
            if box.state != "ended":
                return box
            if run.status == "running":
                cause = f"{run.name} was lost with box {box.name}, which has ended"
                raise Refusal("E_NOT_RUNNING", cause, "launch it again")
    return None


def warn_of_lost_runs(context: Context, runs: list[views.RunSummary]) -> None:
    """Warn of runs whose box has ended. Only a run's own machine writes its outcome, so they read as running."""
    for run in (run for run in runs if run["status"] == "running" and run["box"]):
        if (box := _box_at(known_boxes(context), run["box"], run["started"])) and box.state == "ended":
            context.console.warn(f"{run['experiment']}/{run['id']} will never finish, since box {box.name} has ended")


def run_costs(context: Context, runs: Iterable[Run]) -> dict[str, float]:
    """Price each run's own time at its box's rate."""
    boxes, costs = known_boxes(context), {}
    for run in runs:
        box = _box_at(boxes, run.started.box, run.started.time)
        if box and box.price is not None and run.outcome and run.outcome.seconds is not None:
            costs[run.id] = box.price * run.outcome.seconds / 3600
    return costs


def _box_at(boxes: list[Box], name: str | None, time: str) -> Box | None:
    """Return the box that had a name at a time, since a name can be used again once its box has ended."""
    moment = datetime.fromisoformat(time)
    return next((box for box in reversed(boxes) if box.name == name and box.launched <= moment), None)


def _optional(home: Path, cls: type[T]) -> T | None:
    return read_record(home / _FILES[cls], cls) if (home / _FILES[cls]).exists() else None
