"""What every launch passes first, wherever it will run: the envelope's terms, then a reservation from its ceilings."""

import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import attrs

from monte_core.api import LaunchRequest, LoopRequest, Refusal, TrainRequest
from monte_core.catalog.site import Site
from monte_core.evidence import envelopes as rules
from monte_core.evidence.envelopes import Reservation
from monte_core.ledger.locks import hold, is_held
from monte_core.ledger.records import new_id, write_record
from monte_core.runs.envelopes.store import Boxes, StoredEnvelope, exclusively, open_envelope, required_envelope
from monte_core.runs.envelopes.terms import need_of, within_terms

_HANDOVER_SECONDS = 20


@contextlib.contextmanager
def admitted(site: Site, request: LaunchRequest, boxes: Boxes, *, dry: bool) -> Iterator[LaunchRequest]:
    """The request to launch in place of the one given. What it does not start is free again when the block ends."""
    envelope = (required_envelope if request.agent else open_envelope)(site, request.experiment)
    if envelope is None:
        yield request
        return
    reservation = new_id()
    try:
        with contextlib.ExitStack() as held:
            if request.agent:
                _await_handover(site, request.experiment)
            yield _admit(envelope, attrs.evolve(request, reservation=reservation), boxes, None if dry else held)
    except Refusal as refusal:
        started = envelope.reservation_lock(reservation).exists() and any(
            run.started.reservation == reservation for run in envelope.account(boxes).runs
        )
        # An agent's server records each refusal that it passes on, with the call that caused it.
        if not (started or request.agent or refusal.code == "E_CONFIRM"):
            envelope.note_refusal(_action(request, dry=dry), refusal, agent=False)
        raise


def _admit(
    envelope: StoredEnvelope, request: LaunchRequest, boxes: Boxes, held: contextlib.ExitStack | None
) -> LaunchRequest:
    """Without `held`, only check."""
    site, terms = envelope.site, envelope.terms
    history = site.ledger.history(terms.experiment)
    request = within_terms(envelope, history, request)
    tag, price = boxes.chosen(request) or (None, 0.0)
    if terms.spend is not None and price is None:
        raise terms.refusal("that box has no price that the spend ceiling could count")
    if held and not tag and threading.current_thread() is not threading.main_thread():
        raise terms.refusal("only a run in the main thread can be stopped in time", "launch from the main thread")
    reservation = Reservation(
        id=request.reservation or "", need=need_of(history, request), agent=request.agent, box=tag
    )
    with exclusively(site, terms.experiment_id):
        if envelope.closed:
            raise terms.refusal("the envelope was closed a moment ago", "launch again")
        deadline = require_time(envelope, boxes)
        rules.require_room(terms, envelope.account(boxes).used, reservation.need)
        if held:
            lock = envelope.reservation_lock(reservation.id)
            held.enter_context(hold(lock))
            write_record(lock.with_suffix(".json"), reservation)
    return attrs.evolve(request, deadline=deadline.isoformat(timespec="milliseconds"))


def require_time(envelope: StoredEnvelope, boxes: Boxes) -> datetime:
    """When the envelope runs out."""
    terms = envelope.terms
    if envelope.expired:
        raise terms.refusal(f"the envelope's window ended at {terms.ends}")
    if (deadline := rules.deadline(terms, boxes.meters())) <= datetime.now(UTC):
        raise terms.refusal(f"the envelope's ${terms.spend:,.2f} is spent")
    return deadline


def _await_handover(site: Site, name: str) -> None:
    """An agent launches as soon as it sees a run end, which is while that run's process still syncs."""
    patience = time.monotonic() + _HANDOVER_SECONDS
    while is_held(site.ledger.lock(name)) and time.monotonic() < patience:
        if any(run.status == "running" for run in site.ledger.history(name).runs):
            return
        time.sleep(0.1)


def _action(request: LaunchRequest, *, dry: bool) -> str:
    action = "eval"
    if isinstance(request, TrainRequest):
        action = f"loop --cycles {request.cycles}" if isinstance(request, LoopRequest) else "train"
        action += f" --recipe {request.recipe} --source {request.source} --steps {request.steps}"
    return action + " --dry-run" * dry
