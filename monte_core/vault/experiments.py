"""Experiment names in the Vault. `experiments/NAME/G` is create-only, so exactly one init wins a generation."""

import attrs

from monte_core.api import Refusal
from monte_core.evidence.records import Experiment
from monte_core.ledger.files import place_folder, remove_folder, scratch_folder
from monte_core.ledger.locks import is_held
from monte_core.ledger.manifests import Ref
from monte_core.ledger.records import damaged, decode, encode
from monte_core.ledger.store import EXPERIMENT_NAME
from monte_core.vault import tombstones
from monte_core.vault.objects import Vault, in_parallel


def name_key(experiment: Experiment) -> str:
    return f"experiments/{experiment.name}/{experiment.generation}"


def records_prefix(experiment: Experiment) -> str:
    return f"records/{experiment.id}/"


def files_prefix(experiment: Experiment) -> str:
    return f"{records_prefix(experiment)}files/"


def _newest(vault: Vault, name: str | None) -> dict[str, tuple[Experiment, bytes]]:
    generations: dict[str, int] = {}
    for key in vault.storage.list(f"experiments/{name}/" if name else "experiments/"):
        match key.split("/"):
            case [_, found, number] if EXPERIMENT_NAME.fullmatch(found) and number.isdecimal():
                generations[found] = max(generations.get(found, 0), int(number))
    newest = {}
    for found, generation in generations.items():
        key = f"experiments/{found}/{generation}"
        data = vault.read(key)
        experiment = decode(data, Experiment, vault.where(key))
        if name_key(experiment) != key or not experiment.id.isalnum():
            raise damaged(vault.where(key), "holds another experiment")
        newest[found] = (experiment, data)
    return newest


def stored(vault: Vault, buried: set[str], name: str | None = None) -> list[Experiment]:
    newest = (experiment for experiment, _ in _newest(vault, name).values())
    return [experiment for experiment in newest if tombstones.experiment_target(experiment.id) not in buried]


def create(vault: Vault, draft: Experiment) -> Experiment:
    buried = tombstones.exchange(vault)
    drop_if_deleted(vault, draft.name, buried)
    if gone := next((exam.name for exam in draft.exams if Ref.exam(exam.name).key in buried), None):
        raise Refusal("E_NOT_FOUND", f"{gone} has been deleted from the Vault", "monte env list --stored")
    previous = _newest(vault, draft.name).get(draft.name)
    experiment = attrs.evolve(draft, generation=previous[0].generation + 1 if previous else 1)
    taken = vault.ledger.has(draft.name) or (previous and tombstones.experiment_target(previous[0].id) not in buried)
    if taken or not vault.create(name_key(experiment), encode(experiment)):
        raise already_exists(draft.name)
    _place(vault, draft.name, encode(experiment))
    return experiment


def already_exists(name: str) -> Refusal:
    return Refusal(
        "E_EXPERIMENT_EXISTS", f"an experiment named {name} exists", f"choose another name, or monte status {name}"
    )


def fetch(vault: Vault, name: str, buried: set[str]) -> None:
    """Bring an experiment's first record here, if the Vault has it."""
    found = _newest(vault, name).get(name) if EXPERIMENT_NAME.fullmatch(name) else None
    if found and tombstones.experiment_target(found[0].id) not in buried:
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
    """Only an explicit sync fills an empty Vault: to a launch it looks like a disk that is not mounted."""
    key, data = name_key(experiment), (vault.ledger.folder(experiment.name) / "experiment.json").read_bytes()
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
    """Its name's generation and its claims stay behind."""
    tombstones.bury(vault, tombstones.experiment_target(experiment.id))
    remove_folder(vault.ledger.folder(experiment.name))
    _sweep(vault, experiment.id)


def finish_deletions(vault: Vault, buried: set[str]) -> None:
    """Remove what an interrupted delete, or a push that raced with one, left in the Vault."""
    for target in buried:
        if target == tombstones.experiment_target(experiment_id := target.rpartition("/")[2]):
            _sweep(vault, experiment_id)


def _sweep(vault: Vault, experiment_id: str) -> None:
    in_parallel(vault.storage.delete, vault.storage.list(f"records/{experiment_id}/"))


def drop_if_deleted(vault: Vault, name: str, buried: set[str]) -> None:
    """Follow another machine's deletion. Runs may exist only here, so they are set aside and not removed."""
    ledger = vault.ledger
    if not ledger.has(name) or tombstones.experiment_target((experiment := ledger.experiment(name)).id) not in buried:
        return
    if any(map(is_held, ledger.folder(name).glob("runs/*/lock"))):
        return
    if (ledger.folder(name) / "runs").exists():
        kept = ledger.root / "deleted" / f"{name}-{experiment.id}"
        place_folder(ledger.folder(name), kept)
        vault.console.warn(f"{name} was deleted on another machine; this machine's runs are now in {kept}")
    else:
        remove_folder(ledger.folder(name))
