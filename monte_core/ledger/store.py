"""Where each record lives in the data root, and reading an experiment's history."""

import contextlib
import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import attrs

from monte_core.api import Refusal, nearest
from monte_core.evidence.gates import Reuse, sealed_reuse
from monte_core.evidence.history import Checkpoint, History, Run, Status
from monte_core.evidence.records import (
    Conflict,
    Experiment,
    Fit,
    Late,
    Lost,
    Outcome,
    Promotion,
    Started,
    Ticket,
    Usage,
    hash_bytes,
    hash_files,
)
from monte_core.ledger.encoding import damaged, decode, decode_plan, read_bytes, read_record
from monte_core.ledger.files import names_in
from monte_core.ledger.identity import MACHINE, Identity, identify
from monte_core.ledger.index import Index
from monte_core.ledger.locks import is_held
from monte_core.ledger.run_folder import RunFolder

NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
EXPERIMENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class Ledger:
    def __init__(self, root: Path, index: Index, warn: Callable[[str], None]) -> None:
        self.root = root
        self.index = index
        self._warn = warn

    @cached_property
    def identity(self) -> Identity:
        return identify(self.root, self._experiment_ids, self._warn)

    def _experiment_ids(self) -> list[str]:
        ids = []
        for name in self.names():
            with contextlib.suppress(Refusal):
                ids.append(self.experiment(name).id)
        return ids

    @property
    def machine(self) -> str:
        """The id under which this data root starts runs."""
        return self.identity.ids[0]

    def owns(self, run: Run) -> bool:
        """Say whether a run was started in this data root, which alone can judge it abandoned or resume it.

        A sync brings neither a lock nor a log, so even a clone with the same id does not own what it only heard of.
        """
        folder = self.run_folder(run)
        return (folder.lock.exists() or folder.log.exists()) and run.started.machine in self.identity.ids

    @property
    def scratch_parent(self) -> Path:
        """Where large temporary files go: on this disk, which has room for weights, unless it is read-only."""
        import tempfile

        return self.root if os.access(self.root, os.W_OK) else Path(tempfile.gettempdir())

    def folder(self, experiment: str) -> Path:
        return self.root / "experiments" / experiment

    def run_folder(self, run: Run) -> RunFolder:
        return self.run_folder_at(run.plan.experiment, run.id)

    def run_folder_at(self, experiment: str, run_id: str) -> RunFolder:
        return RunFolder(self.folder(experiment) / "runs" / run_id)

    def run_folders(self, experiment: str) -> list[RunFolder]:
        """List an experiment's run folders, oldest first."""
        runs = self.folder(experiment) / "runs"
        return [RunFolder(runs / run_id) for run_id in self.run_ids(experiment)]

    def run_ids(self, experiment: str) -> list[str]:
        return names_in(self.folder(experiment) / "runs")

    def checkpoint_folder(self, checkpoint: Checkpoint) -> Path:
        return self.run_folder(checkpoint.run).checkpoint(checkpoint.plan.step)

    def rival_folder(self, experiment: str, fit: Fit) -> Path:
        return self.folder(experiment) / "rivals" / hash_files(fit.files).removeprefix("sha256:")[:32]

    def earlier_folder(self, experiment: str) -> Path:
        return self.folder(experiment) / "earlier"

    def claims_folder(self, experiment_id: str) -> Path:
        return self.root / "claims" / experiment_id

    def usage_file(self, experiment_id: str) -> Path:
        return self.claims_folder(experiment_id) / "usage.json"

    def conflicts_file(self, experiment: str) -> Path:
        return self.folder(experiment) / "conflicts.json"

    def conflicts(self, experiment: str) -> tuple[str, ...]:
        path = self.conflicts_file(experiment)
        return read_record(path, Conflict).records if path.exists() else ()

    def lock(self, experiment: str) -> Path:
        return self.root / "locks" / experiment

    def has(self, experiment: str) -> bool:
        return bool(EXPERIMENT_NAME.fullmatch(experiment)) and (self.folder(experiment) / "experiment.json").exists()

    def names(self) -> list[str]:
        return [name for name in names_in(self.root / "experiments") if self.has(name)]

    def experiment(self, name: str) -> Experiment:
        if not self.has(name):
            fix = nearest(name, self.names()) if self.names() else "monte experiment init --help"
            raise Refusal("E_NOT_FOUND", f"no experiment is named {name!r}", fix)
        path = self.folder(name) / "experiment.json"
        experiment = read_record(path, Experiment)
        if experiment.name != name:
            raise damaged(path, f"belongs to {experiment.name}, and a folder cannot be renamed")
        return experiment

    def experiment_hash(self, name: str) -> str:
        return hash_bytes(read_bytes(self.folder(name) / "experiment.json"))

    def with_rivals(self, name: str) -> Experiment:
        """Read an experiment with all its rivals, and of its runs only those that add some."""
        experiment, experiment_hash = self.experiment(name), self.experiment_hash(name)
        adding = (one for one in self.run_folders(name) if one.plan.exists() and b'"adds":' in one.plan.read_bytes())
        return experiment.joined_by(run.added for one in adding if (run := self.read_run(one, experiment_hash)))

    def history(self, name: str, earlier: History | None = None) -> History:
        """Read an experiment's records. Runs that had ended in `earlier` cannot change, and are not read again."""
        experiment, folder = self.experiment(name), self.folder(name)
        if (self.root / MACHINE).exists():
            _ = self.identity  # So that a move or a copy is noticed at once.
        experiment_hash = self.experiment_hash(name)
        same = earlier.runs if earlier and earlier.experiment_hash == experiment_hash else ()
        ended = {run.id: run for run in same if run.outcome}
        found = (
            ended.get(one) or self.read_run(self.run_folder_at(name, one), experiment_hash)
            for one in self.run_ids(name)
        )
        runs = tuple(run for run in found if run)
        return History(
            experiment=experiment.joined_by(run.added for run in runs),
            experiment_hash=experiment_hash,
            runs=runs,
            tickets=self.tickets(experiment.id),
            lost=frozenset(read_record(folder / "lost" / name, Lost).checkpoint for name in names_in(folder / "lost")),
            late=tuple(read_record(folder / "late" / name, Late) for name in names_in(folder / "late")),
            conflicts=self.conflicts(name),
        )

    def read_run(self, folder: RunFolder, experiment_hash: str) -> Run | None:
        """Read one run, or return None for a folder whose launch died before it began."""
        # Asked first: a run writes its outcome before it lets go of its lock.
        live = not folder.outcome.exists() and is_held(folder.lock)
        records = folder.records()
        if not records.keys() & {folder.STARTED, folder.OUTCOME}:
            return None
        run = check_run(records, experiment_hash, folder)
        if run.outcome or not self.owns(run):
            return run
        status: Status = "running" if live or is_held(folder.lock) else "abandoned"
        return attrs.evolve(run, status=status)

    def tickets(self, experiment_id: str) -> tuple[Ticket, ...]:
        folder = self.claims_folder(experiment_id)
        return tuple(read_record(folder / name, Ticket) for name in names_in(folder) if name.startswith("ticket-"))

    def promotions(self, experiment: str) -> list[Promotion]:
        folder = self.folder(experiment) / "promotions"
        return [read_record(folder / name, Promotion) for name in names_in(folder)]

    def sealed_reuse(self, experiment_id: str) -> Reuse:
        usages = {
            name: (read_record(path, Usage), (path.parent / "ticket-1.json").exists())
            for name in names_in(self.root / "claims")
            if (path := self.usage_file(name)).exists()
        }
        own = usages.pop(experiment_id, None)
        return sealed_reuse(own[0], usages.values()) if own else Reuse()


def check_run(records: dict[str, bytes], experiment_hash: str, folder: RunFolder) -> Run:
    """Decode a run's records, given by file name, and check that each pins the others."""
    for name in (folder.PLAN, folder.STARTED):
        if name not in records:
            raise damaged(folder.path / name, "is missing")
    plan = decode_plan(records[folder.PLAN], folder.plan)
    started = decode(records[folder.STARTED], Started, folder.started)
    outcome = decode(records[folder.OUTCOME], Outcome, folder.outcome) if folder.OUTCOME in records else None
    if hash_bytes(records[folder.PLAN]) != started.config_hash:
        raise damaged(folder.plan, "fails its hash")
    if plan.experiment_hash != experiment_hash:
        raise damaged(folder.plan, "pins another experiment.json")
    if started.id != folder.id or (outcome and (outcome.id, outcome.config_hash) != (started.id, started.config_hash)):
        raise damaged(folder.path, "holds another run's records")
    if outcome:
        check_paths([*outcome.checkpoint, *(result.path for result in outcome.results)], folder.outcome)
    return Run(plan=plan, started=started, outcome=outcome, status=outcome.status if outcome else "running")


def check_paths(paths: list[str], where: object) -> None:
    for path in paths:
        if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
            raise damaged(where, f"names a path outside its folder: {path!r}")
