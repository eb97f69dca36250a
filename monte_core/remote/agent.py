"""What the laptop talks to on the box. It lives as long as one SSH channel, and keeps nothing but files.

Its module path is fixed, because running watchdogs know it.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from monte_core import dispatch, views
from monte_core.api import Choice, Command, Json, NotInstalled, Refusal, TrainRequest, visible_gpus
from monte_core.api._errors import with_class
from monte_core.boxes import watchdog
from monte_core.evidence.naming import find_run
from monte_core.hosting.concurrency import repeating, wait_until
from monte_core.hosting.host import temporary_host
from monte_core.hosting.log import Follower
from monte_core.launch import recovery
from monte_core.ledger.files import names_in, place_folder, scratch_folder
from monte_core.remote import job, protocol, wire
from monte_core.remote.box_context import BoxContext, set_environment
from monte_core.results.open_experiment import try_sync
from monte_core.vault import keys
from monte_core.vault.sync import weight_keys

_WORK = {"install_stack", "rehearse", "put", "get", "put_checkout", "plan", "submit"}
"""Requests that keep the box from being idle. Looking at it does not."""
_LONG_POLL = 5


class Agent(protocol.Requests):
    def __init__(self, box: BoxContext, handshake: protocol.Handshake) -> None:
        self._box, self._folder, self._handshake = box, box.folder, handshake

    def machine(self) -> str:
        return self._box.ledger.machine

    def install_stack(self, *, name: str) -> None:
        try:
            installer = self._box.registry.installer(name)
        except NotInstalled as refusal:
            raise self._cannot_serve(refusal, refusal.fix) from refusal
        if installer:
            with temporary_host(self._box) as host:
                installer.install({}, host)

    def rehearse(self) -> views.Doctor:
        for name in self._box.registry.with_purpose("launcher", "images"):
            try:
                self._require_engine(Choice(name=name))
            except Refusal as refusal:
                self._box.console.warn(f"{refusal.cause} ({refusal.fix})")
        argv = [sys.executable, "-P", "-m", "monte_core", "doctor", "--run", "--json"]
        with temporary_host(self._box) as host, host.spawn(argv, pipes=True) as doctor:
            lines = doctor.communicate()[0].splitlines()
            if lines and "rehearsal" in (report := json.loads(lines[-1])):
                return cast(views.Doctor, report)
            cause = f"box {self._box.name} could not be rehearsed: {host.tail()}"
            raise Refusal("E_BOX", cause, f"monte box ssh {self._box.name} -- monte doctor --run")

    def _require_engine(self, launcher: Choice) -> None:
        """Have a launcher of images prepare a job, which it refuses without a working engine. Nothing is started."""
        registry, nothing = self._box.registry, Command(argv=("true",), image="none")
        if launcher.name not in registry.with_purpose("launcher", "images"):
            return
        try:
            with temporary_host(self._box) as host:
                registry.launcher(launcher.name, launcher.options).prepare(nothing, host.scratch())
        except Refusal as refusal:
            cause = f"box {self._box.name} cannot use the launcher {launcher.name}: {refusal.cause}"
            raise Refusal("E_REMOTE", cause, f"on the box: {refusal.fix}") from refusal

    @cached_property
    def _gpus(self) -> int:
        return len(visible_gpus() or ())

    def report(self, *, tag: str) -> protocol.Report:
        jobs, guard = job.alive(self._folder), watchdog.state_of(tag)
        runs = [run for history in self._box.unsaved_histories() for run in self._box.unsaved(history)]
        active_at = max(watchdog.last_worked(self._folder), guard["active_at"] if guard else 0)
        return {
            "jobs": sorted(set(jobs.values())),
            "runs": [run.name for run in runs if run.status == "running"],
            "unsaved": sorted({run.plan.experiment for run in runs}),
            "only_there": watchdog.only_here(self._folder),
            "idle_seconds": 0 if watchdog.working(self._folder) else max(time.time() - active_at, 0),
            "watchdog": {"armed": guard["armed"], "seconds_left": guard["ends_at"] - time.time()} if guard else None,
            "gpus": self._gpus,
        }

    def lacks(self, *, keys: list[str]) -> list[str]:
        return [key for key in keys if self._box.vault.storage.size(key) is None]

    def put(self, *, keys: list[str], files: list[Path]) -> None:
        for key, file in zip(keys, files, strict=True):
            self._box.vault.storage.upload(key, file, link=True)

    def get(self, *, keys: list[str]) -> list[Path]:
        return [self._folder / "vault" / key for key in keys]

    def save(self) -> list[protocol.Unsaved]:
        self._box.save(timeout=0)
        found: list[protocol.Unsaved] = []
        for history in self._box.unsaved_histories():
            experiment, objects = history.experiment, {}
            if self._box.carried:
                # The files are listed again, since a record may have been added after they were passed.
                objects = self._box.vault.storage.list(keys.records(experiment.id))
                objects |= self._box.vault.storage.list(keys.experiment_files(experiment))
            weights = sorted(weight_keys(history))
            found.append({"name": experiment.name, "id": experiment.id, "objects": objects, "weights": weights})
        return found

    def mark_saved(self, *, experiment: str, runs: list[str]) -> None:
        self._box.mark_saved(self._box.ledger.history(experiment), runs)

    def tickets(self) -> list[protocol.WantedTicket]:
        asked = []
        for name in job.alive(self._folder).keys() & names_in(self._folder / "tickets"):
            with contextlib.suppress(FileNotFoundError):
                asked.append(json.loads((self._folder / "tickets" / name).read_bytes()))
        return [ticket for ticket in asked if self.lacks(keys=[ticket["key"]])]

    def has_checkout(self, *, commit: str) -> bool:
        return (self._folder / "checkouts" / commit).exists()

    def put_checkout(self, *, commit: str, files: list[Path]) -> None:
        with scratch_folder(self._folder / "checkouts" / commit) as folder, files[0].open("rb") as archive:
            subprocess.run(["tar", "-xzf", "-", "--no-same-owner"], stdin=archive, cwd=folder, check=True)
            if not self.has_checkout(commit=commit):
                place_folder(folder, self._folder / "checkouts" / commit)

    def plan(self, *, order: protocol.JobSpec) -> views.Preview:
        up = f"monte box up {self._box.name}"
        if refusal := try_sync(self._box, order["request"]["experiment"]):
            fix = f"export the Vault's credentials here; for an unusual variable, {up} --pass-env NAME"
            raise self._cannot_serve(refusal, fix)
        try:
            request = job.enter_checkout(self._folder, order)
            if isinstance(request, TrainRequest):
                self._require_engine(request.launcher)
            return cast(views.Preview, dispatch.launch(self._box, request, dry=True, yes=True))
        except Refusal as error:
            if isinstance(refusal := with_class(error), NotInstalled) or refusal.code == "E_SERVING":
                raise self._cannot_serve(refusal, f"{up} --stack NAME, or on the box: {refusal.fix}") from error
            raise

    def _cannot_serve(self, refusal: Refusal, fix: str) -> Refusal:
        if isinstance(refusal, NotInstalled) and refusal.stack:
            fix = f"monte box up {self._box.name} --stack {refusal.stack}"
        return Refusal("E_REMOTE", f"box {self._box.name} cannot serve the run: {refusal.cause}", fix)

    def submit(self, *, name: str, order: protocol.JobSpec) -> None:
        job.submit(self._folder, name, self._handshake, order)

    def progress(self, *, name: str, offset: int) -> protocol.JobProgress:
        def look() -> protocol.JobProgress:
            return job.progress(self._folder / "jobs" / name, offset, self.tickets())

        wait_until(lambda: any(map(look().get, ("events", "outcome", "tickets"))), _LONG_POLL, 0.1)
        return look()

    def log(self, *, experiment: str, run: str, offset: int) -> protocol.LogPart:
        # The status is read first, so that no text follows an ending.
        found = find_run(self._box.ledger.history(experiment), run)
        data = Follower(self._box.ledger.run_folder(found).log, offset).lines(last=True, about=1 << 20)
        return {"text": data.decode(errors="replace"), "offset": offset + len(data), "status": found.status}

    def stop(self, *, experiment: str, run: str) -> None:
        history = self._box.ledger.history(experiment)
        recovery.stop(self._box, history, find_run(history, run))
        wait_until(lambda: experiment not in job.alive(self._folder).values(), 10, 0.05)


def serve(folder: Path) -> None:
    # The channel is moved off 0 and 1, so that no plugin or child process can read from it or print into it.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sending = threading.Lock()

    def send(message: Json, files: Sequence[Path] = ()) -> None:
        with sending:
            wire.send(outgoing, {"version": protocol.VERSION, **message}, files)

    def work(request: str, arguments: Json) -> Any:
        if handshake.get("version", 1) != protocol.VERSION:
            raise Refusal("E_REMOTE", "the laptop speaks another protocol than this box", "monte box up")
        with repeating(lambda: send({}), 10), contextlib.ExitStack() as exits:
            if request in _WORK:
                # The watchdog sees that the file is open, and later when it was last used.
                exits.callback(os.utime, exits.enter_context((folder / "work.lock").open("a")).fileno())
            return getattr(agent, request)(**arguments)

    def answer(message: Json, files: list[Path]) -> None:
        if not isinstance(message.get("request"), str) or not isinstance(message.get("arguments"), dict):
            raise wire.BadMessage("a request has the wrong shape")
        request, arguments = message["request"], message["arguments"] | ({"files": files} if files else {})
        reply, returned = protocol.reply_of(lambda: work(request, arguments)), []
        if request == "get" and "result" in reply:
            returned, reply["result"] = reply["result"], None
        send({"outcome": reply}, returned)
        for file in files:
            file.unlink()

    with wire.spool_in(folder) as spool, contextlib.suppress(EOFError, BrokenPipeError):
        handshake: protocol.Handshake = wire.receive(incoming, spool)[0]
        set_environment(folder, handshake)
        agent = Agent(BoxContext(folder, handshake, protocol.Recorder(lambda event: send({"event": event}))), handshake)
        while True:
            answer(*wire.receive(incoming, spool))


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]))
    except wire.BadMessage as bad:
        sys.exit(f"the laptop sent what monte cannot read: {bad}")
