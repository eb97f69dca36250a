"""Experiment names in the Vault. `experiments/NAME/G` is create-only, so exactly one init wins a generation."""

import attrs

from monte_core.api import Refusal
from monte_core.evidence.records import Experiment
from monte_core.ledger.encoding import damaged, decode, encode
from monte_core.ledger.files import place_folder, remove_folder, scratch_folder
from monte_core.ledger.locks import is_held
from monte_core.ledger.manifests import Ref
from monte_core.ledger.store import EXPERIMENT_NAME
from monte_core.vault import keys, tombstones
from monte_core.vault.objects import Vault, in_parallel


def _newest(vault: Vault, name: str | None) -> dict[str, tuple[Experiment, bytes]]:
    listed = filter(None, map(keys.parse_experiment, vault.storage.list(keys.generations(name))))
    newest = {}
    for found, generation in dict(sorted(listed)).items():
        key = keys.experiment(found, generation)
        data = vault.read(key)
        experiment = decode(data, Experiment, vault.where(key))
        if (experiment.name, experiment.generation) != (found, generation) or not experiment.id.isalnum():
            raise damaged(vault.where(key), "holds another experiment")
        newest[found] = (experiment, data)
    return newest


def stored(vault: Vault, deleted: set[str], name: str | None = None) -> list[Experiment]:
    newest = (experiment for experiment, _ in _newest(vault, name).values())
    return [experiment for experiment in newest if keys.deleted_experiment(experiment.id) not in deleted]


def create(vault: Vault, draft: Experiment) -> Experiment:
    deleted = tombstones.exchange(vault)
    drop_if_deleted(vault, draft.name, deleted)
    if gone := next((exam.name for exam in draft.exams if Ref.exam(exam.name).key in deleted), None):
        raise Refusal("E_NOT_FOUND", f"{gone} has been deleted from the Vault", "monte env list --stored")
    previous = _newest(vault, draft.name).get(draft.name)
    experiment = attrs.evolve(draft, generation=previous[0].generation + 1 if previous else 1)
    taken = vault.ledger.has(draft.name) or (previous and keys.deleted_experiment(previous[0].id) not in deleted)
    if taken or not vault.create(keys.experiment(experiment.name, experiment.generation), encode(experiment)):
        raise already_exists(draft.name)
    _place(vault, draft.name, encode(experiment))
    return experiment


def already_exists(name: str) -> Refusal:
    fix = f"choose another name, or monte status {name}"
    return Refusal("E_EXPERIMENT_EXISTS", f"an experiment named {name} exists", fix)


def fetch(vault: Vault, name: str, deleted: set[str]) -> None:
    """Bring an experiment's first record here, if the Vault has it."""
    found = _newest(vault, name).get(name) if EXPERIMENT_NAME.fullmatch(name) else None
    if found and keys.deleted_experiment(found[0].id) not in deleted:
        _place(vault, name, found[1])


def _place(vault: Vault, name: str, data: bytes) -> None:
    with scratch_folder(vault.ledger.folder(name)) as folder:
        (folder / "experiment.json").write_bytes(data)
        try:
            place_folder(folder, vault.ledger.folder(name))
        except OSError:
            if not vault.ledger.has(name):
                raise


def require_same(vault: Vault, experiment: Experiment, *, publish: bool) -> None:
    """Refuse unless the Vault holds this very experiment.

    Only an explicit sync, with `publish`, fills an empty Vault: to a launch it looks like a disk that is not mounted.
    """
    key = keys.experiment(experiment.name, experiment.generation)
    data = (vault.ledger.folder(experiment.name) / "experiment.json").read_bytes()
    try:
        same = vault.storage.read(key) == data
    except FileNotFoundError as error:
        if not publish:
            fix = f"mount it or correct MONTE_VAULT; if it is a new Vault, monte sync {experiment.name}"
            raise Refusal("E_STORAGE", f"the Vault {vault.url} does not hold {experiment.name}", fix) from error
        same = vault.create(key, data)
    if not same:
        raise damaged(vault.where(key), f"is not the {experiment.name} that this machine has")


def delete(vault: Vault, experiment: Experiment) -> None:
    """Delete an experiment here and in the Vault. Its name's generation and its claims stay behind."""
    tombstones.write_tombstone(vault, keys.deleted_experiment(experiment.id))
    remove_folder(vault.ledger.folder(experiment.name))
    _sweep(vault, experiment.id)


def finish_deletions(vault: Vault, deleted: set[str]) -> None:
    """Remove what an interrupted delete, or a push that raced with one, left in the Vault."""
    for target in deleted:
        if target == keys.deleted_experiment(experiment_id := target.rpartition("/")[2]):
            _sweep(vault, experiment_id)


def _sweep(vault: Vault, experiment_id: str) -> None:
    in_parallel(vault.storage.delete, vault.storage.list(keys.records(experiment_id)))


def drop_if_deleted(vault: Vault, name: str, deleted: set[str]) -> None:
    """Follow another machine's deletion. Runs may exist only here, so they are set aside and not removed."""
    ledger = vault.ledger
    if not ledger.has(name) or keys.deleted_experiment((experiment := ledger.experiment(name)).id) not in deleted:
        return
    if any(is_held(folder.lock) for folder in ledger.run_folders(name)):
        return
    if ledger.run_ids(name):
        kept = ledger.root / "deleted" / f"{name}-{experiment.id}"
        place_folder(ledger.folder(name), kept)
        vault.console.warn(f"{name} was deleted on another machine; this machine's runs are now in {kept}")
    else:
        remove_folder(ledger.folder(name))
