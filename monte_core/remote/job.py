"""One launch on the box, detached from the connection that submitted it.

A supervisor outlives the process that does the work, so that even a killed run is recorded and saved.
"""

import contextlib
import fcntl
import json
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path
from subprocess import PIPE, Popen

from monte_core import dispatch
from monte_core.api import LaunchRequest, Refusal
from monte_core.context import Context
from monte_core.hosting.log import Follower
from monte_core.hosting.outliving import living_jobs
from monte_core.launch.recovery import recover
from monte_core.ledger.encoding import from_json
from monte_core.ledger.files import names_in, write_once
from monte_core.ledger.locks import is_held, try_hold
from monte_core.remote.box_context import BoxContext, set_environment
from monte_core.remote.protocol import (
    REQUESTS,
    Event,
    Handshake,
    JobProgress,
    JobSpec,
    Recorder,
    WantedTicket,
    reply_of,
)

_SAVES = 12 * 60


def enter_checkout(folder: Path, spec: JobSpec) -> LaunchRequest:
    """Change to the directory in which a job starts, and return its request."""
    here = folder / "checkouts" / spec["commit"] / spec["inner"]
    here.mkdir(parents=True, exist_ok=True)
    os.chdir(here)
    os.environ["MONTE_COMMIT"] = spec["commit"]
    return from_json(spec["request"], REQUESTS[spec["kind"]])


def submit(folder: Path, job: str, handshake: Handshake, spec: JobSpec) -> None:
    home = folder / "jobs" / job
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("a") as lock, (home / "output.txt").open("ab") as output:
        if (home / "experiment").exists():
            return
        # The supervisor inherits the lock, so the job is never seen dead before it has started.
        fcntl.flock(held := lock.fileno(), fcntl.LOCK_EX)
        if write_once(home / "experiment", spec["request"]["experiment"].encode()):
            argv = [sys.executable, "-P", "-m", __name__, str(folder), job, str(held)]
            supervisor = Popen(argv, stdin=PIPE, stdout=output, stderr=output, pass_fds=[held], start_new_session=True)
            assert supervisor.stdin
            with supervisor.stdin as secrets:
                secrets.write(json.dumps([handshake, spec]).encode())


def alive(folder: Path) -> dict[str, str]:
    """Return the experiment of each job that is still going."""
    homes = (folder / "jobs" / job for job in names_in(folder / "jobs"))
    return {home.name: (home / "experiment").read_text() for home in homes if _is_alive(home)}


def _is_alive(home: Path) -> bool:
    return (home / "experiment").exists() and is_held(home / "lock")


def progress(home: Path, offset: int, tickets: list[WantedTicket]) -> JobProgress:
    # Whether it is over is asked first, so that no event follows the outcome.
    over, follower, events, outcome = not _is_alive(home), Follower(home / "events.jsonl", offset), [], None
    for line in follower.lines().splitlines():
        # A full disk tears lines.
        with contextlib.suppress(ValueError):
            events.append(json.loads(line))
    if over and (home / "outcome.json").exists():
        outcome = json.loads((home / "outcome.json").read_bytes())
    elif over:
        cause, name = "the run's process on the box died, perhaps for lack of memory", (home / "experiment").read_text()
        fix = f"monte status {name}; what it printed is in {home / 'output.txt'} on the box"
        outcome = {"error": Refusal("E_REMOTE", cause, fix).as_json()}
    return {"events": events, "offset": follower.offset, "outcome": outcome, "tickets": tickets}


def _supervise(folder: Path, job: str, lock: int, handshake: Handshake, spec: JobSpec) -> None:
    home, writing = folder / "jobs" / job, threading.Lock()

    def emit(event: Event) -> None:
        if "finished" in event:
            box.save()
        with writing, contextlib.suppress(OSError), (home / "events.jsonl").open("a") as file:
            file.write(json.dumps(event) + "\n")

    def work() -> None:
        reply = reply_of(lambda: dispatch.launch(box, enter_checkout(folder, spec), dry=False, yes=True))
        write_once(home / "outcome.json", json.dumps(reply).encode())

    set_environment(folder, handshake)
    box = BoxContext(folder, handshake, Recorder(emit), job)
    try:
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        _recover_dead_runs(box, spec["request"]["experiment"])
        saved = box.save()
    finally:
        (folder / "work.lock").touch()
        # A forked orphan, such as a data loader's worker, would otherwise keep it.
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)
    # Only this process has the Vault's credentials while the laptop is away.
    for _ in range(_SAVES):
        if saved:
            return
        time.sleep(60)
        saved = box.save()


def _recover_dead_runs(context: Context, name: str) -> None:
    if dead := [run for run in context.ledger.history(name).runs if run.is_unrecorded]:
        # A relaunch adopts the checkpoint of a trainer that is left to finish.
        while any(job.completes_job for run in dead for job in living_jobs(context, run)):
            time.sleep(1)
        with try_hold(context.ledger.lock(name)) as locked:
            if locked:
                recover(context, context.ledger.history(name))


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[3]), False)
    _supervise(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), *json.load(sys.stdin))
