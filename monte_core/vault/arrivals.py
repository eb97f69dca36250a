"""Runs that the Vault holds and this data root may not. Of two evals of one thing, the first to get there counts.

Runs are ordered by id, and so by their machines' clocks and by when they started. An eval that is beaten to the Vault
therefore gets a note, before its outcome goes up, that puts it behind the others.
"""

from collections.abc import Iterable
from pathlib import Path

from monte_core.evidence.history import Run
from monte_core.evidence.records import Experiment, Late, hash_bytes, hash_json
from monte_core.ledger.encoding import write_record
from monte_core.ledger.run_folder import RunFolder
from monte_core.ledger.store import check_run
from monte_core.vault import keys
from monte_core.vault.objects import Vault, in_parallel


def read_runs(vault: Vault, experiment: Experiment, ids: Iterable[str]) -> list[Run]:
    """Read runs from the Vault, without bringing them here."""
    if not (wanted := sorted(ids)):
        return []
    experiment_hash = hash_bytes(vault.read(keys.experiment(experiment.name, experiment.generation)))

    def read(run_id: str) -> Run:
        prefix = keys.run(experiment, run_id)
        records = {name: data for name in RunFolder.RECORDS if (data := vault.read_if_there(prefix + name))}
        return check_run(records, experiment_hash, RunFolder(Path(vault.where(prefix))))

    return in_parallel(read, wanted)


def note_if_late(vault: Vault, run: Run, earlier: Iterable[Run]) -> None:
    """Put an eval behind those of `earlier`, which reached the Vault before it, that scored any of the same."""
    if behind := sorted(other.id for other in earlier if other.admissible and other.slots & run.slots):
        path = vault.ledger.folder(run.plan.experiment) / "late" / f"{run.id}_{hash_json(behind)[-8:]}.json"
        if write_record(path, Late(run=run.id, behind=tuple(behind))):
            vault.console.warn(f"{behind[0]} scored the same and reached the Vault first, so {run.name} is a retry")
