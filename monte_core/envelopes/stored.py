"""An envelope's records on disk. They stay on this data root, and outlive their experiment.

envelopes/EXPERIMENT_ID/ID/envelope.json          the terms
envelopes/EXPERIMENT_ID/ID/closed.json
envelopes/EXPERIMENT_ID/ID/reservations/ID.json   one for each launch, whose process holds ID.lock
envelopes/EXPERIMENT_ID/ID/datasets/ID.json       an agent's own data
envelopes/EXPERIMENT_ID/ID/refused/ID.json
"""

import contextlib
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

import attrs

from monte_core import views
from monte_core.api import Json, Refusal
from monte_core.boxes.records import known_boxes, open_boxes
from monte_core.context import Context
from monte_core.envelopes import rules
from monte_core.envelopes.rules import ApprovedSource, Attempt, Closed, Envelope, Meter, Need, OwnData, Reservation
from monte_core.evidence.history import Run
from monte_core.hosting.log import redact
from monte_core.launch.reservation import never_covered
from monte_core.ledger.encoding import as_json, new_id, now, read_record, write_record
from monte_core.ledger.files import names_in
from monte_core.ledger.locks import hold, is_held

T = TypeVar("T")
_LONGEST_NOTE = 500


@attrs.frozen(kw_only=True)
class Account:
    used: Need
    runs: list[Run]
    by_agent: set[str]
    """The ids of the reservations that an agent made."""


@attrs.frozen(slots=False)
class StoredEnvelope:
    context: Context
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

    def require_time(self) -> datetime:
        """Return when the envelope runs out, or refuse if it has."""
        terms = self.terms
        if self.expired:
            raise terms.refusal(f"the envelope's window ended at {terms.ends}")
        if (deadline := rules.deadline(terms, meters(self.context))) <= datetime.now(UTC):
            raise terms.refusal(f"the envelope's ${terms.spend:,.2f} is spent")
        return deadline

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
            redact(text)[:_LONGEST_NOTE].encode(errors="replace").decode() for text in (action, refusal.cause)
        )
        self.add("refused", Attempt(time=now(), agent=agent, action=action, code=refusal.code, cause=cause))

    def reservation_lock(self, reservation: str) -> Path:
        return self.folder / "reservations" / f"{reservation}.lock"

    def account(self) -> Account:
        terms, ledger = self.terms, self.context.ledger
        reservations = self._all("reservations", Reservation)
        # Read the locks, then the boxes' pending jobs, then the runs. A launch passes from each to the next with an
        # overlap, so in this order it is seen in at least one.
        live = {one.id for one in reservations if is_held(self.reservation_lock(one.id))}
        busy = {box.record.tag for box in open_boxes(self.context) if terms.experiment in box.pending().values()}
        live |= {one.id for one in reservations if one.box in busy}
        ids = {one.id for one in reservations}
        history = ledger.history(terms.experiment) if ledger.has(terms.experiment) else None
        runs = [run for run in (history.runs if history else ()) if run.started.reservation in ids]
        by_agent = {one.id for one in reservations if one.agent}
        return Account(used=rules.taken(reservations, live, runs), runs=runs, by_agent=by_agent)

    def view(self) -> views.Envelope:
        """Return the terms and what is used. Each run has only its `id`, `agent`, `steps` and `seconds` so far."""
        terms, account, closed = self.terms, self.account(), self.closed
        until = datetime.fromisoformat(closed or now())
        runs = [_run_view(run, agent=run.started.reservation in account.by_agent) for run in account.runs]
        used = {
            **attrs.asdict(account.used),
            "spend": rules.spend(meters(self.context), datetime.fromisoformat(terms.created), until),
        }
        ceilings = {unit: getattr(terms, unit) for unit in used}
        view = {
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
        return cast(views.Envelope, view)


def _run_view(run: Run, *, agent: bool) -> Json:
    seconds = run.outcome.seconds if run.outcome else None
    if seconds is None and run.status != "abandoned":
        # Still going, or killed before it could say.
        end = datetime.fromisoformat(run.outcome.time if run.outcome else now())
        seconds = (end - datetime.fromisoformat(run.started.time)).total_seconds()
    return {"id": run.id, "agent": agent, "steps": rules.steps_of(run), "seconds": seconds}


def envelopes_of(context: Context, experiment_id: str) -> list[StoredEnvelope]:
    """List an experiment's envelopes, oldest first. Only the last can be open."""
    home = context.root / "envelopes" / experiment_id
    return [StoredEnvelope(context, home / name) for name in names_in(home) if (home / name / "envelope.json").exists()]


def all_envelopes(context: Context) -> list[StoredEnvelope]:
    found = (one for experiment in names_in(context.root / "envelopes") for one in envelopes_of(context, experiment))
    return sorted(found, key=lambda one: one.folder.name)


def open_envelope(context: Context, name: str) -> StoredEnvelope | None:
    """Return the envelope in force. It stays so until closed: running out of time must not lift every limit."""
    found = envelopes_of(context, context.ledger.experiment(name).id) if context.ledger.has(name) else []
    return found[-1] if found and not found[-1].closed else None


def open_envelopes(context: Context) -> dict[str, StoredEnvelope]:
    names = sorted({one.terms.experiment for one in all_envelopes(context) if not one.closed})
    return {name: envelope for name in names if (envelope := open_envelope(context, name))}


def required_envelope(context: Context, name: str) -> StoredEnvelope:
    if envelope := open_envelope(context, name):
        return envelope
    raise rules.outside(name, f"{name} has no open envelope", f"its owner runs monte envelope create {name} --hours H")


def refuse_under_envelope(context: Context, experiment: str, what: str) -> None:
    """Refuse, and record the attempt, if the experiment has an open envelope."""
    if envelope := open_envelope(context, experiment):
        envelope.note_refusal(what, refusal := never_covered(experiment, what), agent=False)
        raise refusal


def refuse_deleting(context: Context, source: str) -> None:
    for name, envelope in open_envelopes(context).items():
        exams = context.ledger.experiment(name).exams
        if source in [one.name for one in envelope.sources] + [one.name for one in exams]:
            refuse_under_envelope(context, name, f"the deletion of {source}")


def exclusively(context: Context, experiment_id: str) -> contextlib.AbstractContextManager[None]:
    """Lock an experiment's envelopes, so that reading what is left and reserving from it are one step."""
    busy = Refusal("E_IN_USE", "another command has held the envelope for two minutes", "try again")
    return hold(context.root / "envelopes" / experiment_id / "lock", 120, busy=busy)


def meters(context: Context) -> list[Meter]:
    """Return each rented box's bill, from this data root's records alone."""
    return [
        Meter(price=box.price, start=box.launched, end=box.ended or box.latest_end)
        for box in known_boxes(context)
        if box.price is not None and box.latest_end
    ]
