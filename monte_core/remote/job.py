"""One launch on the box, detached from the connection that submitted it.

A supervisor outlives the process that does the work, so that even a killed run is recorded and saved.
"""

import contextlib
import fcntl
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from monte_core.api import EvalRequest, Json, LaunchRequest, LoopRequest, Refusal, TrainRequest
from monte_core.context import Context
from monte_core.evidence.history import Run
from monte_core.hosting.host import handles_in
from monte_core.launch import pipeline
from monte_core.launch.recovery import recover
from monte_core.ledger.encoding import from_json
from monte_core.ledger.files import names_in, write_once
from monte_core.ledger.locks import is_held, try_hold
from monte_core.remote.events import Recorder, outcome_of
from monte_core.remote.station import Station

_REQUESTS = {kind.__name__: kind for kind in (EvalRequest, TrainRequest, LoopRequest)}
_SAVES = 12 * 60


def launch(station: Station, order: Json, *, dry: bool) -> Json:
    """`order` holds `kind`, `request`, `commit` and `inner`."""
    here = station.folder / "checkouts" / order["commit"] / order["inner"]
    here.mkdir(parents=True, exist_ok=True)
    os.chdir(here)
    os.environ["MONTE_COMMIT"] = order["commit"]
    request: LaunchRequest = from_json(order["request"], _REQUESTS[order["kind"]])
    return dict(pipeline.launch(station.context, request, dry=dry, yes=True))


def submit(folder: Path, job: str, greeting: Json, order: Json) -> None:
    """Harmless to repeat, as the laptop must when it has lost the answer."""
    home = folder / "jobs" / job
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("a") as lock, (home / "output.txt").open("ab") as output:
        if (home / "experiment").exists():
            return
        # The supervisor inherits the lock, so the job is never seen dead before it has started.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if write_once(home / "experiment", order["request"]["experiment"].encode()):
            argv = [sys.executable, "-P", "-m", __name__, str(folder), job, str(lock.fileno())]
            supervisor = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            assert supervisor.stdin
            with supervisor.stdin as secrets:
                secrets.write(json.dumps([greeting, order]).encode())


def alive(folder: Path) -> dict[str, str]:
    """The experiment of each job that is still going."""
    homes = (folder / "jobs" / job for job in names_in(folder / "jobs"))
    return {home.name: (home / "experiment").read_text() for home in homes if _is_alive(home)}


def _is_alive(home: Path) -> bool:
    return (home / "experiment").exists() and is_held(home / "lock")


def progress(home: Path, offset: int) -> Json:
    """The events from `offset` on, and the outcome once the job is over and every event has been given."""
    going, data = _is_alive(home), b""
    with contextlib.suppress(FileNotFoundError), (home / "events.jsonl").open("rb") as file:
        file.seek(offset)
        data = file.read()
    data = data[: data.rfind(b"\n") + 1]
    events = []
    for line in data.splitlines():
        # A full disk tears lines.
        with contextlib.suppress(ValueError):
            events.append(json.loads(line))
    return {"events": events, "offset": offset + len(data), "outcome": None if going else _outcome(home)}


def _outcome(home: Path) -> Json:
    if (home / "outcome.json").exists():
        return dict(json.loads((home / "outcome.json").read_bytes()))
    cause = "the run's process on the box died, perhaps for lack of memory"
    fix = f"monte status {(home / 'experiment').read_text()}; what it printed is in {home / 'output.txt'} on the box"
    return {"error": Refusal("E_REMOTE", cause, fix).as_json()}


class _Supervisor:
    def __init__(self, folder: Path, job: str) -> None:
        greeting, self._order = json.load(sys.stdin)
        self._home, self._writing = folder / "jobs" / job, threading.Lock()
        self._station = Station(folder, greeting, Recorder(self._emit))

    def run(self, lock: int) -> None:
        try:
            self._outlive_worker()
            saved = self._station.save()
        finally:
            (self._station.folder / "work.lock").touch()
            # A forked orphan, such as a data loader's worker, would otherwise keep it.
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)
        # Only this process has the Vault's credentials while the laptop is away.
        for _ in range(_SAVES):
            if saved:
                return
            time.sleep(60)
            saved = self._station.save()

    def _outlive_worker(self) -> None:
        worker = multiprocessing.get_context("fork").Process(target=self._work)
        worker.start()
        worker.join()
        context, name = self._station.context, self._order["request"]["experiment"]
        if dead := [run for run in context.ledger.history(name).runs if run.status == "abandoned" and not run.outcome]:
            while any(_still_training(context, run) for run in dead):
                time.sleep(1)
            with try_hold(context.ledger.lock(name)) as locked:
                if locked:
                    recover(context, context.ledger.history(name))

    def _work(self) -> None:
        if self._station.carried:
            self._station.ask_laptop_for_tickets(self._home.name)
        outcome = outcome_of(lambda: launch(self._station, self._order, dry=False))
        write_once(self._home / "outcome.json", json.dumps(outcome).encode())

    def _emit(self, event: Json) -> None:
        if "finished" in event:
            self._station.save()
        with self._writing, contextlib.suppress(OSError), (self._home / "events.jsonl").open("a") as file:
            file.write(json.dumps(event) + "\n")


def _still_training(context: Context, run: Run) -> bool:
    """A trainer can outlive monte, and a relaunch adopts its checkpoint if it is left to finish."""
    with contextlib.suppress(Refusal):
        for handle in handles_in(context.ledger.run_folder(run).work):
            if handle.launcher and handle.completes_job:
                launcher = context.registry.launcher(handle.launcher.name, handle.launcher.options)
                if launcher.poll(handle.job) is None:
                    return True
    return False


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[3]), False)
    _Supervisor(Path(sys.argv[1]), sys.argv[2]).run(int(sys.argv[3]))
