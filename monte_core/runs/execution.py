"""One approved plan becomes one run: on record before it starts, and with an outcome however it ends."""

import contextlib
import errno
import os
import shutil
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import attrs

from monte_core.api import Json, LaunchRequest, Refusal
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Run
from monte_core.evidence.records import Ending, Outcome, Started, hash_bytes
from monte_core.ledger.files import write_once
from monte_core.ledger.locks import hold
from monte_core.ledger.records import as_json, canonical, new_id, now, write_record
from monte_core.runs.deadline import OutOfTime, require_time_left, until_deadline
from monte_core.runs.eval_plan import EvalLaunch
from monte_core.runs.evaluation import Evaluation
from monte_core.runs.grading import explain
from monte_core.runs.histories import sync_or_warn
from monte_core.runs.host import hosting
from monte_core.runs.output import Log
from monte_core.runs.pairing import Pairing
from monte_core.runs.recovery import WORK
from monte_core.runs.sharing import push_weights
from monte_core.runs.tracking import Tracking, tracker_names
from monte_core.runs.train_plan import TrainLaunch
from monte_core.runs.training import Training
from monte_core.runs.views import run_view
from monte_core.vault.sync import LOG


def execute(site: Site, launch: EvalLaunch | TrainLaunch, request: LaunchRequest, *, announce: bool) -> Json:
    require_time_left(request)
    plan, name, runs = launch.plan, launch.plan.experiment, launch.history.runs
    plan_bytes = canonical(as_json(plan))
    started = Started(
        id=new_id(after=runs[-1].id if runs else None),
        config_hash=hash_bytes(plan_bytes),
        time=now(),
        machine=site.ledger.machine,
        pid=os.getpid(),
        box=os.environ.get("MONTE_BOX") or None,
        commit=os.environ.get("MONTE_COMMIT") or None,
        reservation=request.reservation,
    )
    run = Run(plan=plan, started=started, outcome=None, status="running")
    folder, tracking = site.ledger.run_folder(run), Tracking(site, tracker_names(site, request.track))
    try:
        with _interruptible(), hold(folder / "lock"):
            write_once(folder / "plan.json", plan_bytes)
            write_record(folder / "started.json", started)
            _work_and_record(site, launch, request, run, tracking, announce=announce)
    except BaseException as error:
        tracking.finish(_ending(error))
        if announce:
            sync_or_warn(site, name)
        raise
    sync_or_warn(site, name)
    history = site.ledger.history(name)
    view = _view(site, history, history.by_id[run.id])
    tracking.results(view)
    tracking.finish("succeeded")
    site.console.finished(view)
    if request.push and not plan.smoke:
        push_weights(site, history, [history.checkpoints[view["checkpoint"]]] if view["checkpoint"] else [])
    return view


def _work_and_record(
    site: Site,
    launch: EvalLaunch | TrainLaunch,
    request: LaunchRequest,
    run: Run,
    tracking: Tracking,
    *,
    announce: bool,
) -> None:
    folder, began = site.ledger.run_folder(run), time.monotonic()
    log = Log(folder / LOG)
    warnings = list(launch.warnings)

    def record(status: Ending, **fields: Any) -> None:
        seconds = time.monotonic() - began
        outcome = Outcome(id=run.id, config_hash=run.started.config_hash, status=status, time=now(), seconds=seconds)
        log.write(f"{now()} {status}\n")
        write_record(folder / "outcome.json", attrs.evolve(outcome, warnings=tuple(warnings), **fields))

    try:
        log.write(f"{run.started.time} {run.plan.kind} {run.name} started\n")
        view = _view(site, launch.history, run)
        site.console.started(view)
        if announce:
            sync_or_warn(site, run.plan.experiment)
        tracking.start(view)
        launcher = launch.plan.launcher if isinstance(launch, TrainLaunch) else None
        with hosting(site, folder / WORK, log, launcher) as host, until_deadline(request):
            if isinstance(launch, EvalLaunch):
                fields = Evaluation(launch, folder, host).run()
            else:
                fields = Training(launch, folder, host, tracking.training).run()
        warnings += host.warnings
    except BaseException as error:
        refusal = _as_refusal(error, run, log) if _ending(error) == "failed" else None
        explained = error if isinstance(error, OutOfTime) else refusal
        # If even this cannot be written, the run reads as abandoned, which loses nothing.
        with contextlib.suppress(OSError):
            log.write(f"{explained}\n" if explained else "")
            record(_ending(error), error=explained.as_json() if explained else None)
        if refusal:
            raise refusal from error
        raise
    record("succeeded", **fields)
    shutil.rmtree(folder / WORK, ignore_errors=True)


def _view(site: Site, history: History, run: Run) -> Json:
    return run_view(Pairing(site, history).standing, run)


def _ending(error: BaseException) -> Ending:
    return "stopped" if isinstance(error, KeyboardInterrupt | BrokenPipeError | OutOfTime) else "failed"


def _as_refusal(error: BaseException, run: Run, log: Log) -> Refusal:
    """Plugins raise ordinary exceptions; here they get a code, and the log gets the traceback."""
    if isinstance(error, Refusal):
        return Refusal(error.code, log.redact(error.cause).encode(errors="replace").decode(), error.fix)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refusal("E_PREFLIGHT", "the disk filled up during the run", "free some space and launch again")
    with contextlib.suppress(OSError):
        log.write("".join(traceback.format_exception(error)))
    cause = f"the {'eval' if run.plan.kind == 'eval' else 'trainer'} failed: {log.redact(explain(error))}"
    return Refusal("E_SERVING" if run.plan.kind == "eval" else "E_VERIFICATION", cause, f"monte logs {run.name}")


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """`monte stop` and a closed terminal end a run as Ctrl+C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(signum: int, frame: FrameType | None) -> None:
        # While a loop runs, asyncio has a handler here that cancels its tasks in good order.
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    before = {signal.SIGINT: signal.signal(signal.SIGINT, signal.default_int_handler)}
    before[signal.SIGTERM] = signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        before[signal.SIGHUP] = signal.signal(signal.SIGHUP, interrupt)
    try:
        yield
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)
