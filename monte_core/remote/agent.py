"""What the laptop talks to on the box. It lives as long as one SSH channel, and keeps nothing but files."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from monte_core.api import Json, Refusal
from monte_core.boxes import watchdog
from monte_core.evidence.naming import find_run
from monte_core.hosting.concurrency import repeating
from monte_core.hosting.host import temporary_host
from monte_core.launch.recovery import stop
from monte_core.ledger.files import names_in, place_folder, scratch_folder
from monte_core.remote import job, wire
from monte_core.remote.events import Recorder, outcome_of
from monte_core.remote.objects import all_weight_keys
from monte_core.remote.station import Station, cannot_serve
from monte_core.results.open_experiment import try_sync
from monte_core.vault import keys

_WORK = {"install_stack", "put", "get", "put_checkout", "plan", "submit"}
"""Requests that keep the box from being idle. Looking at it does not."""
_LONG_POLL = 5


class Agent:
    """Each public method is a request. `files` came with it, and `sending` goes back with the answer."""

    def __init__(self, station: Station, greeting: Json) -> None:
        self._station, self._greeting = station, greeting
        self._folder, self._context = station.folder, station.context
        self.files: list[Path] = []
        self.sending: list[Path] = []

    def machine(self) -> str:
        return self._context.ledger.machine

    def install_stack(self, name: str) -> None:
        if installer := self._context.registry.installer(name):
            with temporary_host(self._context) as host:
                installer.install({}, host)

    def report(self, tag: str) -> Json:
        ledger = self._context.ledger
        jobs, guard = job.alive(self._folder), watchdog.state_of(tag)
        runs = [run for name in ledger.names() for run in self._station.unsaved(ledger.history(name))]
        active_at = max(watchdog.last_worked(self._folder), guard["active_at"] if guard else 0)
        return {
            "jobs": sorted(set(jobs.values())),
            "runs": [run.name for run in runs if run.status == "running"],
            "unsaved": sorted({run.plan.experiment for run in runs}),
            "only_there": watchdog.only_here(self._folder),
            "idle_seconds": 0 if watchdog.working(self._folder) else max(time.time() - active_at, 0),
            "watchdog": guard and {"armed": guard["armed"], "seconds_left": guard["ends_at"] - time.time()},
        }

    def lacks(self, keys: list[str]) -> list[str]:
        return [key for key in keys if self._context.vault.storage.size(key) is None]

    def put(self, keys: list[str]) -> None:
        for key, file in zip(keys, self.files, strict=True):
            self._context.vault.storage.upload(key, file, link=True)

    def get(self, keys: list[str]) -> None:
        self.sending = [self._folder / "vault" / key for key in keys]

    def save(self) -> list[Json]:
        """Each experiment with unsaved runs, and what the laptop may have to carry for it."""
        self._station.save(patience=0)
        found = []
        for history in map(self._context.ledger.history, self._context.ledger.names()):
            if self._station.unsaved(history):
                experiment, objects = history.experiment, {}
                if self._station.carried:
                    # The files are listed again, since a record may have been added after they were passed.
                    objects = self._context.vault.storage.list(keys.records(experiment.id))
                    objects |= self._context.vault.storage.list(keys.experiment_files(experiment))
                weights = sorted(all_weight_keys(history))
                found.append({"name": experiment.name, "id": experiment.id, "objects": objects, "weights": weights})
        return found

    def mark_saved(self, experiment: str, runs: list[str]) -> None:
        self._station.mark_saved(self._context.ledger.history(experiment), runs)

    def tickets(self) -> list[Json]:
        """Those for which a living job waits."""
        asked = []
        for name in job.alive(self._folder).keys() & names_in(self._folder / "tickets"):
            with contextlib.suppress(FileNotFoundError):
                asked.append(json.loads((self._folder / "tickets" / name).read_bytes()))
        return [ticket for ticket in asked if self.lacks([ticket["key"]])]

    def has_checkout(self, commit: str) -> bool:
        return (self._folder / "checkouts" / commit).exists()

    def put_checkout(self, commit: str) -> None:
        with scratch_folder(self._folder / "checkouts" / commit) as folder, self.files[0].open("rb") as archive:
            subprocess.run(["tar", "-xzf", "-", "--no-same-owner"], stdin=archive, cwd=folder, check=True)
            if not self.has_checkout(commit):
                place_folder(folder, self._folder / "checkouts" / commit)

    def plan(self, order: Json) -> Json:
        box = self._station.name
        if refusal := try_sync(self._context, order["request"]["experiment"]):
            fix = f"export the Vault's credentials here; for an unusual variable, monte box up {box} --pass-env NAME"
            raise cannot_serve(box, refusal, fix)
        try:
            return job.launch(self._station, order, dry=True)
        except Refusal as refusal:
            if refusal.fix.startswith("monte stack install "):
                raise cannot_serve(box, refusal, f"monte box up {box} --stack {refusal.fix.split()[3]}") from refusal
            if refusal.code == "E_SERVING" or "pip install" in refusal.fix:
                fix = f"monte box up {box} --stack NAME, or on the box: {refusal.fix}"
                raise cannot_serve(box, refusal, fix) from refusal
            raise

    def submit(self, name: str, order: Json) -> None:
        job.submit(self._folder, name, self._greeting, order)

    def progress(self, name: str, offset: int) -> Json:
        deadline = time.monotonic() + _LONG_POLL
        while True:
            news = {**job.progress(self._folder / "jobs" / name, offset), "tickets": self.tickets()}
            if news["events"] or news["outcome"] or news["tickets"] or time.monotonic() > deadline:
                return news
            time.sleep(0.1)

    def log(self, experiment: str, run: str, offset: int) -> Json:
        """Whole lines from `offset` on. The status is read first, so nothing follows an ending."""
        found, data = find_run(self._context.ledger.history(experiment), run), b""
        with contextlib.suppress(FileNotFoundError), self._context.ledger.run_folder(found).log.open("rb") as file:
            file.seek(offset)
            data = file.read(1 << 20) + file.readline()
        return {"text": data.decode(errors="replace"), "offset": offset + len(data), "status": found.status}

    def stop(self, experiment: str, run: str) -> None:
        stop(self._context, find_run(self._context.ledger.history(experiment), run))
        deadline = time.monotonic() + 10
        while experiment in job.alive(self._folder).values() and time.monotonic() < deadline:
            time.sleep(0.05)


@contextlib.contextmanager
def _working(folder: Path) -> Iterator[None]:
    with (folder / "work.lock").open("a") as file:
        try:
            yield
        finally:
            os.utime(file.fileno())


def serve(folder: Path) -> None:
    # The channel is moved off 0 and 1, so that no plugin or child process can read from it or print into it.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sending = threading.Lock()

    def send(message: Json, files: Sequence[Path] = ()) -> None:
        with sending:
            wire.send(outgoing, message, files)

    def answer(request: str, arguments: Json) -> Any:
        with _working(folder) if request in _WORK else contextlib.nullcontext(), repeating(lambda: send({}), 10):
            return getattr(agent, request)(**arguments)

    with wire.spool_in(folder) as spool, contextlib.suppress(EOFError, BrokenPipeError):
        greeting, _ = wire.receive(incoming, spool)
        agent = Agent(Station(folder, greeting, Recorder(lambda event: send({"event": event}))), greeting)
        while True:
            message, agent.files = wire.receive(incoming, spool)
            agent.sending = []
            send({"outcome": outcome_of(lambda: answer(**message))}, agent.sending)  # noqa: B023
            for file in agent.files:
                file.unlink()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
