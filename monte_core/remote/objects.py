"""Which of a Vault's objects a remote run needs, and which it leaves behind."""

import re
from collections.abc import Iterable
from pathlib import Path

from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import Files, Lost, Outcome, Started
from monte_core.ledger.encoding import damaged, decode, decode_plan
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.manifests import Ref
from monte_core.vault import keys, sources, weights
from monte_core.vault.sync import run_files

Sizes = dict[str, int]
_RECORDS = {"started.json": Started, "outcome.json": Outcome}


def in_order(unordered: Iterable[str]) -> list[str]:
    """Files before the records that pin them, so that a transfer may stop anywhere."""
    last = ["plan.json", "started.json", "outcome.json"]

    def rank(key: str) -> int:
        name = key.rpartition("/")[2]
        return 0 if len(name) == 64 or name == "log.txt" else 2 + last.index(name) if name in last else 1

    return sorted(unordered, key=lambda key: (rank(key), key))


def weight_keys(history: History, files: Iterable[Files]) -> set[str]:
    return {keys.blob(keys.experiment_files(history.experiment), file) for one in files for file in one.values()}


def all_weight_keys(history: History) -> set[str]:
    """Those that nothing but a checkpoint pins."""
    checkpoints = weight_keys(history, (checkpoint.files for checkpoint in history.checkpoints.values()))
    models = (history.experiment.model, *(rival.model for rival in history.experiment.rivals))
    others = [*map(run_files, history.runs), *(model.files for model in models if model)]
    others += [checkpoint.plan.teacher.files for checkpoint in history.checkpoints.values() if checkpoint.plan.teacher]
    return checkpoints - weight_keys(history, others)


def inputs(context: Context, history: History, refs: Iterable[Ref], checkpoints: Iterable[Files]) -> Sizes:
    """An experiment's records, exams and model folders, with the given sources and checkpoints."""
    storage, experiment = context.vault.storage, history.experiment
    unwanted = all_weight_keys(history) - weight_keys(history, checkpoints)
    wanted = {key: size for key, size in storage.list(keys.records(experiment.id)).items() if key not in unwanted}
    wanted |= (
        storage.list("claims/")
        | storage.list("tombstones/")
        | {keys.experiment(experiment.name, experiment.generation): 0}
    )
    for ref in {*refs, *(Ref.exam(exam.name) for exam in experiment.exams)}:
        files = sources.stored_manifest(context.vault, ref).files.values()
        wanted |= {ref.key: 0} | {keys.blob(keys.source_files(ref.name), file): file.size for file in files}
    return wanted


def whole_in_vault(context: Context, history: History) -> list[str]:
    """The runs of which the Vault holds the outcome, the answers and any weights worth keeping."""
    experiment, prefix = history.experiment, keys.records(history.experiment.id)
    stored = context.vault.storage.list(prefix)
    kept = {
        checkpoint.run.id: checkpoint.files
        for checkpoint in history.checkpoints.values()
        if checkpoint.run.admissible and checkpoint.name not in history.lost
    }
    return [
        run.id
        for run in history.runs
        if run.outcome
        and f"{prefix}runs/{run.id}/outcome.json" in stored
        and all(weights.is_stored(experiment, files, stored) for files in (run_files(run), kept.get(run.id, {})))
    ]


def check_output(key: str, file: Path, where: str) -> None:
    """A Vault's objects are never replaced, so nothing from a box goes in unchecked."""
    name = key.rpartition("/")[2]
    if re.fullmatch(r"records/\w+/files/[0-9a-f]{64}", key):
        if hash_file(file).hash != f"sha256:{name}":
            raise damaged(where, "fails its hash")
    elif re.fullmatch(r"records/\w+/lost/\w+\.json", key):
        decode(file.read_bytes(), Lost, where)
    elif not re.fullmatch(r"records/\w+/runs/\w+/((plan|started|outcome)\.json|log\.txt)", key):
        raise damaged(where, "is nothing that a run writes")
    elif name == "plan.json":
        decode_plan(file.read_bytes(), where)
    elif name in _RECORDS:
        decode(file.read_bytes(), _RECORDS[name], where)
