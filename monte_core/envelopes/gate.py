"""What every launch passes first, wherever it will run: the envelope's terms, then a reservation from its ceilings."""

import contextlib
import threading
from collections.abc import Iterator

import attrs

from monte_core.api import LaunchRequest, LoopRequest, Refusal, SweepRequest, TrainRequest
from monte_core.boxes.records import choose_box, open_boxes
from monte_core.context import Context
from monte_core.envelopes import rules
from monte_core.envelopes.needs import need_of
from monte_core.envelopes.rules import Reservation
from monte_core.envelopes.stored import StoredEnvelope, exclusively, open_envelope, required_envelope
from monte_core.envelopes.terms import within_terms
from monte_core.hosting.concurrency import wait_until
from monte_core.ledger.encoding import new_id, write_record
from monte_core.ledger.locks import hold, is_held

_HANDOVER_SECONDS = 20


@contextlib.contextmanager
def admitted(context: Context, request: LaunchRequest, *, dry: bool) -> Iterator[LaunchRequest]:
    """Yield the request to launch in place of the one given. What it does not start is free again afterwards."""
    envelope = (required_envelope if request.agent else open_envelope)(context, request.experiment)
    if envelope is None:
        yield request
        return
    reservation = new_id()
    try:
        with contextlib.ExitStack() as held:
            if request.agent:
                _await_handover(context, request.experiment)
            yield _admit(envelope, attrs.evolve(request, reservation=reservation), None if dry else held)
    except Refusal as refusal:
        started = envelope.reservation_lock(reservation).exists() and any(
            run.started.reservation == reservation for run in envelope.account().runs
        )
        # An agent's server records each refusal that it passes on, with the call that caused it.
        if not (started or request.agent or refusal.code == "E_CONFIRM"):
            envelope.note_refusal(_action(request, dry=dry), refusal, agent=False)
        raise


def _admit(envelope: StoredEnvelope, request: LaunchRequest, held: contextlib.ExitStack | None) -> LaunchRequest:
    """Check a request against the envelope and, given `held` to keep the lock in, reserve what it needs."""
    context, terms = envelope.context, envelope.terms
    history = context.ledger.history(terms.experiment)
    request = within_terms(envelope, history, request)
    on_box = (request.remote or request.box) and open_boxes(context)
    box = choose_box(context, request.box, "E_REMOTE") if on_box else None
    tag = box.record.tag if box else None
    if terms.spend is not None and box and box.price is None:
        raise terms.refusal("that box has no price that the spend ceiling could count")
    if held and not tag and threading.current_thread() is not threading.main_thread():
        raise terms.refusal("only a run in the main thread can be stopped in time", "launch from the main thread")
    need = need_of(context, history, request)
    reservation = Reservation(id=request.reservation or "", need=need, agent=request.agent, box=tag)
    with exclusively(context, terms.experiment_id):
        if envelope.closed:
            raise terms.refusal("the envelope was closed a moment ago", "launch again")
        deadline = envelope.require_time()
        rules.require_room(terms, envelope.account().used, reservation.need)
        if held:
            lock = envelope.reservation_lock(reservation.id)
            held.enter_context(hold(lock))
            write_record(lock.with_suffix(".json"), reservation)
    return attrs.evolve(request, deadline=deadline.isoformat(timespec="milliseconds"))


def _await_handover(context: Context, name: str) -> None:
    """Wait for a finished run's process to let go. An agent launches as soon as it sees a run end, in mid-sync."""
    ledger = context.ledger

    def settled() -> bool:
        return not is_held(ledger.lock(name)) or any(run.status == "running" for run in ledger.history(name).runs)

    wait_until(settled, _HANDOVER_SECONDS, 0.1)


def _action(request: LaunchRequest, *, dry: bool) -> str:
    action = "eval"
    if isinstance(request, TrainRequest):
        action = f"loop --cycles {request.cycles}" if isinstance(request, LoopRequest) else "train"
        if isinstance(request, SweepRequest):
            action = f"sweep --cycles {request.cycles}" + "".join(f" --try {key}" for key in request.grid)
        action += f" --recipe {request.recipe}" + "".join(f" --source {name}" for name in request.sources)
        action += f" --steps {request.steps}" if request.epochs is None else f" --epochs {request.epochs}"
    return f"{action} --dry-run" if dry else action
