"""The box's side: its folder, its view of the Vault, and saving what its runs made.

data/         the box's data root
vault/        with a folder Vault, the objects that the laptop carries to and fro
checkouts/    one folder for each commit
jobs/         one folder for each launch
tickets/      claims that await the laptop's word
saved/RUN     marks a run that the Vault holds whole; the watchdog reads these
"""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

from monte_core.api import Console, Json, Refusal
from monte_core.context import Context
from monte_core.evidence.history import History, Run
from monte_core.hosting.host import handles_in
from monte_core.launch.recovery import record_abandoned
from monte_core.ledger.files import names_in, write_once
from monte_core.ledger.locks import try_hold
from monte_core.registry.plugins import Kind, Registry
from monte_core.remote.objects import whole_in_vault
from monte_core.results.open_experiment import try_sync
from monte_core.vault import weights

_TICKET_PATIENCE = 600


class Station:
    """`greeting` is the laptop's first message: `name`, `env`, `files`, `path` and `carried`."""

    def __init__(self, folder: Path, greeting: Json, console: Console) -> None:
        self.folder, self.name, self.carried = folder, greeting["name"], greeting["carried"]
        # Set after the process has started, so that no listing shows them.
        os.environ.update(greeting["env"], MONTE_BOX=self.name, MONTE_LOCAL=str(folder / "data"))
        os.environ["PATH"] = os.pathsep.join([*greeting["path"], os.environ["PATH"]])
        for variable, text in greeting["files"].items():
            os.environ[variable] = _in_memory(text)
        if self.carried:
            os.environ["MONTE_VAULT"] = str(folder / "vault")
        self.context = Context(folder / "data", console)
        self.context.registry = _Registry(self.name, self.context.settings.disable_plugins)

    def ask_laptop_for_tickets(self, job: str) -> None:
        self.context.vault.storage = _AskingForTickets(self.context, self.folder / "tickets" / job)

    def save(self, patience: float = math.inf) -> bool:
        """Put this box's runs and weights in the Vault. A failure is only a warning, for the watchdog waits."""
        saved = True
        for name in self.context.ledger.names():
            if self.unsaved(self.context.ledger.history(name)):
                try:
                    self._save(name, patience)
                except Refusal as refusal:
                    self.context.console.warn(f"results of {name} exist only on box {self.name}: {refusal.cause}")
                    saved = False
        return saved

    def _save(self, name: str, patience: float) -> None:
        context = self.context
        record_abandoned(context, context.ledger.history(name))
        if refusal := try_sync(context, name):
            raise refusal
        if not context.ledger.has(name):
            return
        history = context.ledger.history(name)
        unsaved = {run.id for run in self.unsaved(history)}
        # Whoever holds the lock is uploading the same files.
        with try_hold(self.folder / "saving" / name, patience) as ours:
            for one in history.checkpoints.values() if ours else ():
                if one.run.id in unsaved and one.run.admissible and one.name not in history.lost:
                    weights.push(
                        context.vault, history.experiment, context.ledger.checkpoint_folder(one), one.files, link=True
                    )
        if not self.carried:
            self.mark_saved(history, whole_in_vault(context, history))

    def unsaved(self, history: History) -> list[Run]:
        saved = set(names_in(self.folder / "saved"))
        return [
            run for run in history.runs if run.started.machine == self.context.ledger.machine and run.id not in saved
        ]

    def mark_saved(self, history: History, stored: list[str]) -> None:
        for run in self.unsaved(history):
            if run.id in stored and not self._can_resume_only_here(history, run):
                write_once(self.folder / "saved" / run.id, b"")

    def _can_resume_only_here(self, history: History, run: Run) -> bool:
        """An interrupted claim's answers, and a checkpoint that a relaunch would adopt, never go to the Vault."""
        folder = self.context.ledger.run_folder(run)
        finished = folder.trained.exists() or bool(handles_in(folder.work))
        adoptable = run.status == "abandoned" and finished and bool(names_in(folder.checkpoints))
        has_ticket = any(ticket.machine == run.started.machine for ticket in history.tickets[-1:])
        return adoptable or (run.is_claim and has_ticket and history.claim is None)


def _in_memory(text: str) -> str:
    """A path to a credentials file that is on no disk, and that is gone when this process is."""
    descriptor = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
    os.write(descriptor, text.encode())
    return f"/proc/{os.getpid()}/fd/{descriptor}"


class _Registry(Registry):
    def __init__(self, box: str, disabled: tuple[str, ...]) -> None:
        super().__init__(disabled)
        self._box = box

    def load(self, kind: Kind, name: str) -> Any:
        try:
            return super().load(kind, name)
        except Refusal as refusal:
            if name not in [offer.plugin.name for offer in self.of_kind(kind)]:
                raise
            raise cannot_serve(self._box, refusal, f"monte box up {self._box} --stack {name}") from refusal


def cannot_serve(box: str, refusal: Refusal, fix: str) -> Refusal:
    return Refusal("E_REMOTE", f"box {box} cannot serve the run: {refusal.cause}", fix)


class _AskingForTickets:
    """The box's copy of a folder Vault decides nothing: a ticket is won in the laptop's Vault, or not at all."""

    def __init__(self, context: Context, question: Path) -> None:
        self._storage, self._console, self._question = context.vault.storage, context.console, question

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)

    def create(self, key: str, data: bytes) -> bool:
        if "/ticket-" not in key or not key.startswith("claims/") or self._storage.size(key) is not None:
            return self._storage.create(key, data)
        self._console.say("asking the laptop's Vault for the ticket")
        write_once(self._question, json.dumps({"key": key, "text": data.decode()}).encode())
        try:
            # The laptop answers by carrying over whichever ticket its Vault holds.
            deadline = time.monotonic() + _TICKET_PATIENCE
            while self._storage.size(key) is None:
                if time.monotonic() > deadline:
                    cause = "a claim needs the Vault, which is a folder on the laptop, and the laptop did not answer"
                    raise Refusal("E_STORAGE", cause, "claim again, and stay connected until the ticket is written")
                time.sleep(0.05)
        finally:
            self._question.unlink()
        return self._storage.read(key) == data
