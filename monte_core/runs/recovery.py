"""Stopping a run, and clearing up after one whose process died."""

import contextlib
import os
import shutil
import signal
import time

from monte_core.api import Launcher, ProcessGroup, Refusal
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Run
from monte_core.evidence.records import Ending, Outcome
from monte_core.ledger.files import names_in, write_once
from monte_core.ledger.locks import is_held
from monte_core.ledger.records import now, read_record, write_record
from monte_core.runs.host import HANDLES, Handle
from monte_core.runs.training import TRAINED

WORK = "work"
_GRACE_SECONDS = 45


def record_ending(site: Site, run: Run, status: Ending) -> None:
    """For a run that could not write its own outcome. Other machines learn of it only this way."""
    outcome = Outcome(id=run.id, config_hash=run.started.config_hash, status=status, time=now())
    write_record(site.ledger.run_folder(run) / "outcome.json", outcome)


def record_abandoned(site: Site, history: History) -> None:
    for run in history.runs:
        if run.status == "abandoned" and run.outcome is None:
            record_ending(site, run, "abandoned")


def recover(site: Site, history: History) -> None:
    for run in history.runs:
        try:
            if run.status not in ("running", "succeeded") and end_orphans(site, run):
                site.console.warn(f"ended what the {run.status} run {run.id} left running")
        except Refusal as refusal:
            # Its cluster may be gone for good, which must not block the experiment.
            site.console.warn(f"the job of {run.id} may still be running: {refusal.cause} (monte stop {run.name})")
    record_abandoned(site, history)


def end_orphans(site: Site, run: Run) -> bool:
    """Whether anything was still alive."""
    folder, found = site.ledger.run_folder(run), False
    for name in names_in(folder / WORK / HANDLES):
        handle = read_record(folder / WORK / HANDLES / name, Handle)
        if handle.launcher is None:
            found |= ProcessGroup(handle.tag).alive()
            ProcessGroup(handle.tag).end()
            continue
        launcher: Launcher = site.registry.build("launcher", handle.launcher.name, handle.launcher.options)
        code = launcher.poll(handle.job)
        # A job that was told to stop may exit 0 with half a checkpoint.
        if code == 0 and handle.completes_job and run.status == "abandoned":
            write_once(folder / TRAINED, b"")
        found |= code is None
        launcher.stop(handle.job)
    shutil.rmtree(folder / WORK, ignore_errors=True)
    return found


def stop(site: Site, run: Run) -> None:
    if run.status == "running" and run.started.machine != site.ledger.machine:
        raise Refusal("E_REFUSAL", f"{run.name} belongs to another machine", f"run monte stop {run.name} there")
    if run.status == "running":
        lock = site.ledger.run_folder(run) / "lock"
        for signum in (signal.SIGTERM, signal.SIGKILL):
            # While the lock is held, the pid is still the run's.
            if is_held(lock):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(run.started.pid, signum)
            deadline = time.monotonic() + _GRACE_SECONDS
            while is_held(lock) and time.monotonic() < deadline:
                time.sleep(0.02)
        end_orphans(site, run)
        record_ending(site, run, "stopped")
    elif run.status != "succeeded" and end_orphans(site, run):
        record_ending(site, run, "abandoned")
    else:
        raise Refusal("E_NOT_RUNNING", f"{run.name} is not running: it is {run.status}", f"monte show {run.name}")
