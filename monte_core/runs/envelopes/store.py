"""An envelope's records on disk. They stay on this data root, and outlive their experiment.

envelopes/EXPERIMENT_ID/ID/envelope.json          the terms
envelopes/EXPERIMENT_ID/ID/closed.json
envelopes/EXPERIMENT_ID/ID/reservations/ID.json   one for each launch, whose process holds ID.lock
envelopes/EXPERIMENT_ID/ID/datasets/ID.json       an agent's own data
envelopes/EXPERIMENT_ID/ID/refused/ID.json
"""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

import attrs

from monte_core.api import Json, LaunchRequest, Refusal
from monte_core.catalog.site import Site
from monte_core.evidence import envelopes as rules
from monte_core.evidence.envelopes import ApprovedSource, Attempt, Closed, Envelope, Meter, Need, OwnData, Reservation
from monte_core.evidence.history import Run
from monte_core.ledger.files import names_in
from monte_core.ledger.locks import hold, is_held
from monte_core.ledger.records import as_json, new_id, now, read_record, write_record
from monte_core.runs.output import Log

T = TypeVar("T")
_LONGEST_NOTE = 500


class Boxes(Protocol):
    """This data root's boxes, which a higher layer keeps."""

    def meters(self) -> list[Meter]: ...

    def busy_with(self, experiment: str) -> set[str]:
        """The tags of those with a job whose runs may not all be known here."""

    def chosen(self, request: LaunchRequest) -> tuple[str, float | None] | None:
        """The tag and price of the box that a launch would run on."""


@attrs.frozen(kw_only=True)
class Account:
    used: Need
    runs: list[Run]
    by_agent: set[str]
    """Reservations."""


@attrs.frozen(slots=False)
class StoredEnvelope:
    site: Site
    folder: Path

    @cached_property
    def terms(self) -> Envelope:
        return read_record(self.folder / "envelope.json", Envelope)

    @property
    def closed(self) -> str | None:
        path = self.folder / "closed.json"
        return read_record(path, Closed).time if path.exists() else None

    @property
    def expired(self) -> bool:
        return datetime.now(UTC) >= datetime.fromisoformat(self.terms.ends)

    def close(self) -> None:
        write_record(self.folder / "closed.json", Closed(time=now()))

    def add(self, kind: str, record: object) -> None:
        write_record(self.folder / kind / f"{new_id()}.json", record)

    def _all(self, kind: str, cls: type[T]) -> list[T]:
        names = names_in(self.folder / kind)
        return [read_record(self.folder / kind / name, cls) for name in names if name.endswith(".json")]

    @property
    def own_data(self) -> list[OwnData]:
        return self._all("datasets", OwnData)

    @property
    def sources(self) -> list[ApprovedSource]:
        return [*self.terms.sources, *(own.source for own in self.own_data if own.source)]

    def note_refusal(self, action: str, refusal: Refusal, *, agent: bool) -> None:
        action, cause = (
            Log(None).redact(text)[:_LONGEST_NOTE].encode(errors="replace").decode() for text in (action, refusal.cause)
        )
        self.add("refused", Attempt(time=now(), agent=agent, action=action, code=refusal.code, cause=cause))

    def reservation_lock(self, reservation: str) -> Path:
        return self.folder / "reservations" / f"{reservation}.lock"

    def account(self, boxes: Boxes) -> Account:
        terms, ledger = self.terms, self.site.ledger
        reservations = self._all("reservations", Reservation)
        # In this order nothing is missed: a launch marks its box before it lets go, and a mark outlasts its runs' sync.
        live = {one.id for one in reservations if is_held(self.reservation_lock(one.id))}
        busy = boxes.busy_with(terms.experiment)
        live |= {one.id for one in reservations if one.box in busy}
        ids = {one.id for one in reservations}
        history = ledger.history(terms.experiment) if ledger.has(terms.experiment) else None
        runs = [run for run in (history.runs if history else ()) if run.started.reservation in ids]
        by_agent = {one.id for one in reservations if one.agent}
        return Account(used=rules.taken(reservations, live, runs), runs=runs, by_agent=by_agent)

    def view(self, boxes: Boxes) -> Json:
        terms, account, closed = self.terms, self.account(boxes), self.closed
        until = datetime.fromisoformat(closed or now())
        runs = [_run_view(run, agent=run.started.reservation in account.by_agent) for run in account.runs]
        used = {
            **attrs.asdict(account.used),
            "spend": rules.spend(boxes.meters(), datetime.fromisoformat(terms.created), until),
        }
        ceilings = {unit: getattr(terms, unit) for unit in used}
        return {
            **{key: value for key, value in as_json(terms).items() if key not in ceilings},
            "state": "closed" if closed else "expired" if self.expired else "active",
            "closed": closed,
            "ceilings": ceilings,
            "used": {**used, "seconds": sum(run["seconds"] or 0 for run in runs)},
            "left": {unit: None if most is None else max(most - used[unit], 0) for unit, most in ceilings.items()},
            "runs": runs,
            "own_data": list(map(as_json, self.own_data)),
            "refused": list(map(as_json, self._all("refused", Attempt))),
        }


def _run_view(run: Run, *, agent: bool) -> Json:
    seconds = run.outcome.seconds if run.outcome else None
    if seconds is None and run.status != "abandoned":
        # Still going, or killed before it could say.
        end = datetime.fromisoformat(run.outcome.time if run.outcome else now())
        seconds = (end - datetime.fromisoformat(run.started.time)).total_seconds()
    return {"id": run.id, "agent": agent, "steps": rules.steps_of(run), "seconds": seconds}


def envelopes_of(site: Site, experiment_id: str) -> list[StoredEnvelope]:
    """Oldest first. Only the last can be open."""
    home = site.root / "envelopes" / experiment_id
    return [StoredEnvelope(site, home / name) for name in names_in(home) if (home / name / "envelope.json").exists()]


def all_envelopes(site: Site) -> list[StoredEnvelope]:
    found = (one for experiment in names_in(site.root / "envelopes") for one in envelopes_of(site, experiment))
    return sorted(found, key=lambda one: one.folder.name)


def open_envelope(site: Site, name: str) -> StoredEnvelope | None:
    """One whose window has ended stays in force until it is closed: running out of time must not lift every limit."""
    found = envelopes_of(site, site.ledger.experiment(name).id) if site.ledger.has(name) else []
    return found[-1] if found and not found[-1].closed else None


def open_envelopes(site: Site) -> dict[str, StoredEnvelope]:
    names = sorted({one.terms.experiment for one in all_envelopes(site) if not one.closed})
    return {name: envelope for name in names if (envelope := open_envelope(site, name))}


def required_envelope(site: Site, name: str) -> StoredEnvelope:
    if envelope := open_envelope(site, name):
        return envelope
    raise rules.outside(name, f"{name} has no open envelope", f"its owner runs monte envelope create {name} --hours H")


def refuse_under(envelope: StoredEnvelope | None, what: str) -> None:
    if envelope:
        envelope.note_refusal(what, refusal := rules.never_covered(envelope.terms.experiment, what), agent=False)
        raise refusal


def refuse_deleting(site: Site, source: str) -> None:
    for name, envelope in open_envelopes(site).items():
        if source in [one.name for one in envelope.sources] + [one.name for one in site.ledger.experiment(name).exams]:
            refuse_under(envelope, f"the deletion of {source}")


@contextlib.contextmanager
def exclusively(site: Site, experiment_id: str) -> Iterator[None]:
    """Held while what is left is read and then taken from."""
    with hold(site.root / "envelopes" / experiment_id / "lock", patience=120) as locked:
        if not locked:
            raise Refusal("E_IN_USE", "another command has held the envelope for two minutes", "try again")
        yield
