"""Sync is a set union. Within a run, files go first and the outcome last, so any interruption is safe."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path

import attrs

from monte_core.api import Refusal
from monte_core.evidence.history import STATE, History, Run
from monte_core.evidence.records import EvalPlan, Experiment, Files, Late, Lost, Promotion
from monte_core.ledger.encoding import damaged, decode, read_record
from monte_core.ledger.files import names_in, remove_folder, write_once
from monte_core.ledger.hashing import differences, hash_file
from monte_core.ledger.locks import is_held
from monte_core.ledger.manifests import Ref
from monte_core.ledger.run_folder import RunFolder
from monte_core.ledger.store import check_run
from monte_core.vault import arrivals, claims, conflicts, earlier, experiments, keys, rivals, sources, tombstones
from monte_core.vault.objects import Vault, absent, in_parallel

NOTES: dict[str, type] = {"late": Late, "lost": Lost, "promotions": Promotion}
"""An experiment's other records, by folder."""


@attrs.define
class Moved:
    pushed: int = 0
    pulled: int = 0

    def add(self, pushed: int, pulled: int) -> None:
        self.pushed += pushed
        self.pulled += pulled


def run_files(run: Run) -> Files:
    """Return the files that travel with a run's records: everything that it pins but weights."""
    files = {result.path: result.file for result in run.results}
    own = {RunFolder.METRICS: run.outcome.metrics, RunFolder.ROLLOUTS: run.outcome.rollouts} if run.outcome else {}
    return files | {path: file for path, file in own.items() if file}


def weight_keys(history: History, but: Iterable[Files] = ()) -> set[str]:
    """Return the keys of checkpoints and claimed files, but for those in `but` or pinned by something else too."""
    experiment, checkpoints = history.experiment, history.checkpoints.values()
    others = [*but, experiment.earlier, *map(run_files, history.runs), *(model.files for model in history.models)]
    others += [rival.fit.files for rival in experiment.rivals if rival.fit]
    heavy = [*(one.files for one in checkpoints), *(ticket.converted for ticket in history.tickets)]
    files = {file for one in heavy for file in one.values()}.difference(*(one.values() for one in others))
    return {keys.blob(keys.experiment_files(experiment), file) for file in files}


def sync_experiment(vault: Vault, name: str, *, compare: bool = False) -> Moved:
    """Exchange one experiment's records with the Vault. It may be here, in the Vault, or neither.

    With `compare`, every record that both hold is compared, and otherwise only an outcome of another size.
    """
    moved = Moved()
    _sync_records(vault, name, tombstones.exchange(vault), moved, publish=False, compare=compare)
    if vault.ledger.has(name):
        moved.add(*claims.exchange(vault))
    return moved


def sync_runs(vault: Vault, experiment: Experiment, ids: Collection[str]) -> None:
    """Exchange only these runs and the claims, which takes no longer however many runs there are."""
    if keys.deleted_experiment(experiment.id) in tombstones.exchange(vault):
        sync_experiment(vault, experiment.name)
        return
    experiments.require_same(vault, experiment, publish=False)
    exchange = _Exchange(vault, experiment, repair=False, only=ids)
    for run_id in ids:
        exchange.run(run_id)
    claims.exchange(vault)


def sync_all(vault: Vault, only: str | None, in_use: Callable[[Ref], bool], *, compare: bool) -> Moved:
    """Exchange everything. A source that is `in_use` stays here, even if another machine has deleted it."""
    moved, ledger = Moved(), vault.ledger
    deleted = tombstones.exchange(vault)
    names = {only} if only else {*ledger.names(), *(one.name for one in experiments.stored(vault, deleted))}
    for name in ledger.names():
        experiments.drop_if_deleted(vault, name, deleted)
    pinned = {Ref.exam(exam.name) for name in ledger.names() for exam in ledger.experiment(name).exams}
    pinned |= {
        ref for ref in tombstones.deleted_refs(deleted) - pinned if (ledger.root / ref.key).exists() and in_use(ref)
    }
    moved.pushed += sources.sync(vault, deleted, pinned)
    for name in sorted(names):
        _sync_records(vault, name, deleted, moved, publish=True, compare=compare)
    if not only:
        experiments.finish_deletions(vault, deleted)
    moved.add(*claims.exchange(vault))
    return moved


def _sync_records(vault: Vault, name: str, deleted: set[str], moved: Moved, *, publish: bool, compare: bool) -> None:
    ledger = vault.ledger
    experiments.drop_if_deleted(vault, name, deleted)
    if not ledger.has(name):
        experiments.fetch(vault, name, deleted)
    if not ledger.has(name) or keys.deleted_experiment((experiment := ledger.experiment(name)).id) in deleted:
        return
    experiments.require_same(vault, experiment, publish=publish)
    if publish:
        moved.pushed += rivals.push_fitted(
            vault, experiment, rivals.fitted_here(vault, experiment, experiment.fair_rivals)
        )
        moved.pushed += earlier.push_earlier(vault, experiment, ledger.earlier_folder(name))
    exchange = _Exchange(vault, experiment, repair=publish)
    exchange.note_late_evals()
    for part, kind in NOTES.items():
        moved.add(*exchange.notes(part, kind))
    for counts in in_parallel(exchange.run, sorted({*exchange.stored_runs, *exchange.outcome_sizes})):
        moved.add(*counts)
    suspects = (
        conflicts.in_doubt(vault, experiment, exchange.stored) if compare else exchange.outcomes_of_another_size()
    )
    conflicts.exchange(vault, experiment, exchange.stored, suspects)


class _Exchange:
    """One experiment's records, against one listing of the Vault. `repair` also restores finished runs' files."""

    def __init__(
        self, vault: Vault, experiment: Experiment, *, repair: bool, only: Collection[str] | None = None
    ) -> None:
        self.vault, self.experiment, self.repair = vault, experiment, repair
        self.folder = vault.ledger.folder(experiment.name)
        self.experiment_hash = vault.ledger.experiment_hash(experiment.name)
        self.files = keys.experiment_files(experiment)
        prefixes = [keys.records(experiment.id)] if only is None else [keys.run(experiment, one) for one in only]
        self.stored = {key: size for prefix in prefixes for key, size in vault.storage.list(prefix).items()}
        self.stored_runs: dict[str, set[str]] = defaultdict(set)
        self.stored_notes: dict[str, set[str]] = defaultdict(set)
        for record in filter(None, map(keys.parse_record, self.stored)):
            (self.stored_runs[record.run] if record.run else self.stored_notes[record.part]).add(record.name)

    @cached_property
    def outcome_sizes(self) -> dict[str, int | None]:
        """For each run that is here, with None for one that has not ended."""
        return {one.id: _size(one.outcome) for one in self.vault.ledger.run_folders(self.experiment.name)}

    def note_late_evals(self) -> None:
        here = {run_id for run_id, size in self.outcome_sizes.items() if size}
        there = {run_id for run_id, names in self.stored_runs.items() if RunFolder.OUTCOME in names}
        if here - there and there - here:
            ledger, earlier = self.vault.ledger, arrivals.read_runs(self.vault, self.experiment, there - here)
            for run_id in sorted(here - there):
                run = ledger.read_run(ledger.run_folder_at(self.experiment.name, run_id), self.experiment_hash)
                if run and run.admissible:
                    arrivals.note_if_late(self.vault, run, earlier)

    def outcomes_of_another_size(self) -> list[str]:
        sizes = {keys.run(self.experiment, one) + RunFolder.OUTCOME: size for one, size in self.outcome_sizes.items()}
        return [key for key, size in sizes.items() if size and self.stored.get(key, size) != size]

    def run(self, run_id: str) -> tuple[int, int]:
        folder = self.vault.ledger.run_folder_at(self.experiment.name, run_id)
        prefix = keys.run(self.experiment, run_id)
        there = self.stored_runs.get(run_id, set()).intersection(folder.RECORDS)
        # A listing is no snapshot: it may have passed the plan just before the plan and the start were written.
        if folder.STARTED in there and folder.PLAN not in there and self.vault.storage.size(prefix + folder.PLAN):
            there.add(folder.PLAN)
        here = set(names_in(folder.path)).intersection(folder.RECORDS)
        if folder.OUTCOME in there - here and is_held(folder.lock):
            # Only a clone can have written it, and this run's own outcome will show that as a conflict.
            there.remove(folder.OUTCOME)
        if folder.STARTED not in here | there or (here == there and not self.repair):
            return 0, 0
        records = {name: (folder.path / name).read_bytes() for name in here}
        if here >= {folder.PLAN, folder.STARTED}:
            check_run(records, self.experiment_hash, folder)
        records |= {name: self.vault.read(prefix + name) for name in there - here}
        run = check_run(records, self.experiment_hash, RunFolder(Path(self.vault.where(prefix))))
        if here and folder.OUTCOME in there - here:
            _drop_half_written(run, folder)
        pushed, pulled = self._files(run, folder.path)
        if folder.OUTCOME in here - there and folder.log.exists():
            self.vault.storage.upload(prefix + folder.LOG, folder.log)
        for name in folder.RECORDS:
            if name in here - there:
                pushed += self.vault.storage.create(prefix + name, records[name])
            elif name in there - here:
                pulled += write_once(folder.path / name, records[name])
        return pushed, pulled

    def _files(self, run: Run, folder: Path) -> tuple[int, int]:
        files = run_files(run)
        not_there = set(absent(self.files, files, self.stored))
        not_here = {path for path in files if not (folder / path).exists()}
        to_push = {path: files[path] for path in not_there - not_here}
        for path, file in to_push.items():
            if hash_file(folder / path) != file:
                raise damaged(folder / path, "fails its hash")
        pushed = self.vault.put_files(self.files, folder, to_push, self.stored) if to_push else 0
        if isinstance(run.plan, EvalPlan) and run.plan.adds:
            fitted = rivals.fitted_here(self.vault, self.experiment, run.plan.adds.rivals)
            pushed += rivals.push_fitted(self.vault, self.experiment, fitted)
        return pushed, sum(_fetch_file(self.vault, self.files, {path: files[path]}, folder) for path in not_here)

    def notes(self, part: str, kind: type) -> tuple[int, int]:
        folder, prefix = self.folder / part, keys.notes(self.experiment, part)
        here, there = set(names_in(folder)), self.stored_notes[part]
        for name in here - there:
            read_record(folder / name, kind)
            self.vault.storage.create(prefix + name, (folder / name).read_bytes())
        for name in there - here:
            data = self.vault.read(prefix + name)
            decode(data, kind, self.vault.where(prefix + name))
            write_once(folder / name, data)
        return len(here - there), len(there - here)


def _drop_half_written(run: Run, folder: RunFolder) -> None:
    """Remove what a copy or a backup, made in the middle of a run, holds in place of the files that it ended with."""
    for path, file in run_files(run).items():
        if (folder.path / path).exists() and hash_file(folder.path / path) != file:
            (folder.path / path).unlink()
    pinned = run.outcome.checkpoint if run.outcome else {}
    changes = differences(folder.checkpoint(run.plan.step), pinned, None) if pinned else []
    # A model that is whole stays whatever else is amiss, since it may be the only copy.
    if any(change.path in pinned and not change.path.startswith(STATE) for change in changes):
        remove_folder(folder.checkpoints)


def _size(path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return path.stat().st_size
    return None


def _fetch_file(vault: Vault, prefix: str, files: Files, folder: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        vault.get_files(prefix, files, folder)
        return True
    return False


def restore_file(vault: Vault, experiment: Experiment, run: Run, path: str) -> bool:
    """Fetch one of a run's pinned files if the Vault has it. Return False when the Vault cannot be reached."""
    try:
        wanted = {path: run_files(run)[path]}
        _fetch_file(vault, keys.experiment_files(experiment), wanted, vault.ledger.run_folder(run).path)
    except Refusal as refusal:
        if refusal.code != "E_STORAGE":
            raise
        return False
    return True


def stored_log(vault: Vault, experiment: Experiment, run: Run) -> bytes | None:
    return vault.read_if_there(keys.run(experiment, run.id) + RunFolder.LOG)
