"""Carrying objects between a Vault on the laptop and its copy on a box: which ones, in what order, and the checks."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from monte_core.evidence.history import History
from monte_core.evidence.records import Experiment, Files, Outcome, Started
from monte_core.ledger.encoding import damaged, decode, decode_plan
from monte_core.ledger.files import scratch_folder
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.manifests import Ref
from monte_core.ledger.run_folder import RunFolder
from monte_core.remote.link import Link
from monte_core.remote.protocol import Requests, Sizes
from monte_core.vault import keys, sources, weights
from monte_core.vault.objects import Vault
from monte_core.vault.sync import NOTES, run_files, weight_keys

_BATCH_BYTES = 64 * 2**20
_BATCH_FILES = 200


def carry_to_box(link: Link, objects: Sizes) -> None:
    missing = link.call(Requests.lacks, keys=list(objects)) if objects else []
    for batch in _batches(link, f"sending to {link.box.name}", {key: objects[key] for key in missing}):
        with scratch_folder(link.spool / "batch") as folder:
            files = [folder / str(number) for number in range(len(batch))]
            for key, file in zip(batch, files, strict=True):
                link.context.vault.storage.download(key, file)
            link.call(Requests.put, keys=batch, files=files)


def carry_home(link: Link, experiment: Experiment, objects: Sizes) -> None:
    for batch in _batches(link, f"fetching from {link.box.name}", objects):
        for key, file in zip(batch, link.call(Requests.get, keys=batch), strict=True):
            check_output(experiment, key, file, f"{key} from box {link.box.name}")
            link.context.vault.storage.upload(key, file, link=True)
            file.unlink()


def _batches(link: Link, what: str, objects: Sizes) -> Iterator[list[str]]:
    """Yield the keys a few at a time, so that a dropped connection costs one batch at most."""
    waiting, total, moved = in_order(objects)[::-1], sum(objects.values()), 0
    shown = link.context.console.progress(what, total // 2**20, "MiB") if total >= _BATCH_BYTES else None
    with shown or contextlib.nullcontext(lambda done: None) as advance:
        while waiting:
            batch, limit = list[str](), moved + _BATCH_BYTES
            while waiting and len(batch) < _BATCH_FILES and moved <= limit:
                batch.append(waiting.pop())
                moved += objects[batch[-1]]
            yield batch
            advance(moved // 2**20)


def in_order(unordered: Iterable[str]) -> list[str]:
    """Sort files before the records that pin them, so that a transfer may stop anywhere."""
    ranks = {name: rank for rank, name in enumerate(RunFolder.RECORDS, 2)}
    return sorted(unordered, key=lambda key: (0 if keys.blob_hash(key) else ranks.get(Path(key).name, 1), key))


def check_output(experiment: Experiment, key: str, file: Path, where: str) -> None:
    """Refuse an object from a box that is damaged or that no run writes, since a Vault never replaces one."""
    match keys.parse_record(key):
        case keys.Record(part="lost" | "late" as part):
            decode(file.read_bytes(), NOTES[part], where)
        case keys.Record(part="runs", name=RunFolder.PLAN):
            decode_plan(file.read_bytes(), where)
        case keys.Record(part="runs", name=RunFolder.STARTED | RunFolder.OUTCOME as name):
            decode(file.read_bytes(), Started if name == RunFolder.STARTED else Outcome, where)
        case keys.Record(part="runs", name=RunFolder.LOG):
            pass
        case _ if key != keys.blob(keys.experiment_files(experiment), hash_file(file)):
            raise damaged(where, "fails its hash" if keys.blob_hash(key) else "is nothing that a run writes")


def inputs(vault: Vault, history: History, refs: Iterable[Ref], checkpoints: Iterable[Files]) -> Sizes:
    """List an experiment's records, exams and model folders, with the given sources and checkpoints."""
    experiment, unwanted = history.experiment, weight_keys(history, but=checkpoints)
    # A notice of conflict stays behind, since the box would keep it after it was taken back.
    unwanted |= vault.storage.list(keys.notes(experiment, keys.CONFLICTS)).keys()
    wanted = {key: size for key, size in vault.storage.list(keys.records(experiment.id)).items() if key not in unwanted}
    wanted |= vault.storage.list(keys.CLAIMS) | vault.storage.list(keys.TOMBSTONES)
    for ref in {*refs, *(Ref.exam(exam.name) for exam in experiment.exams)}:
        files = sources.stored_manifest(vault, ref).files.values()
        wanted |= {ref.key: 0} | {keys.blob(keys.source_files(ref.name), file): file.size for file in files}
    return wanted | {keys.experiment(experiment.name, experiment.generation): 0}


def stored_runs(vault: Vault, history: History) -> list[str]:
    """List the runs of which the Vault holds the outcome, the answers and any weights worth keeping."""
    experiment, stored = history.experiment, vault.storage.list(keys.records(history.experiment.id))
    kept = {checkpoint.run.id: checkpoint.files for checkpoint in history.usable}
    kept |= {claim.id: history.ticket_file(claim.plan)} if (claim := history.claim) else {}
    return [
        run.id
        for run in history.runs
        if run.outcome
        and keys.run(experiment, run.id) + RunFolder.OUTCOME in stored
        and all(weights.is_stored(experiment, files, stored) for files in (run_files(run), kept.get(run.id, {})))
    ]
