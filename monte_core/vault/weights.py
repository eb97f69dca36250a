"""Checkpoints, models and the other folders that an experiment pins, which move only when asked for."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from monte_core.api import Code, NoCredentials, Refusal
from monte_core.evidence.history import STATE, Checkpoint
from monte_core.evidence.records import Experiment, Files, ModelPin
from monte_core.ledger.encoding import damaged
from monte_core.ledger.files import place_folder, scratch_folder, stamp
from monte_core.ledger.hashing import differences, first_few, remember
from monte_core.vault import keys
from monte_core.vault.objects import Vault, absent


@contextlib.contextmanager
def fetching(what: str) -> Iterator[None]:
    """Turn a lack of credentials into `E_NOT_FOUND`: without them, a missing object looks like a forbidden one."""
    try:
        yield
    except NoCredentials as error:
        cause = f"{what} is not here, and either the Vault lacks it or it takes credentials to read: {error.cause}"
        raise Refusal("E_NOT_FOUND", cause, error.fix) from error


def listing(vault: Vault, experiment: Experiment) -> dict[str, int]:
    return vault.storage.list(keys.experiment_files(experiment))


def is_stored(experiment: Experiment, files: Files, stored: dict[str, int], *, any_size: bool = False) -> bool:
    """Say whether a listing has every file. With `any_size` a damaged one counts, so that fetching it reports that."""
    prefix = keys.experiment_files(experiment)
    if any_size:
        return all(keys.blob(prefix, file) in stored for file in files.values())
    return not absent(prefix, files, stored)


def is_intact(vault: Vault, experiment: Experiment, files: Files) -> bool:
    """Read a stored copy back, since a listing cannot show a flipped bit."""
    sizes = {keys.blob(keys.experiment_files(experiment), file): file.size for file in files.values()}
    return not vault.damaged_blobs(sizes)


def push(vault: Vault, experiment: Experiment, folder: Path, files: Files, *, link: bool) -> int:
    """Upload what is missing, then check that every object is there. Returns how many were sent."""
    prefix, stored = keys.experiment_files(experiment), listing(vault, experiment)
    if not (missing := absent(prefix, files, stored)):
        return 0
    for change in differences(folder, files, vault.ledger.index):
        if change.path in missing:
            raise damaged(folder, f"cannot be pushed: {change}")
    before = {path: stamp(folder / path) for path in missing}
    sent = vault.put_files(prefix, folder, files, stored, link=link)
    # A new link changes only a file's ctime, which would have it hashed again.
    linked = (path for path in missing if link and stamp(folder / path)[:-1] == before[path][:-1])
    remember(folder, {path: files[path] for path in linked}, vault.ledger.index)
    if missing := absent(prefix, files, listing(vault, experiment)):
        raise Refusal("E_STORAGE", f"the Vault did not keep {', '.join(missing)}", f"monte push {experiment.name}")
    return sent


def ensure_checkpoint(
    vault: Vault, experiment: Experiment, checkpoint: Checkpoint, *, state: bool, code: Code = "E_CORRUPT_STATE"
) -> Path:
    """Return a checkpoint's folder, fetched if need be, once it holds exactly the bytes that its run recorded."""
    folder = vault.ledger.checkpoint_folder(checkpoint)
    files = checkpoint.files if state else checkpoint.servable
    if missing := {path: file for path, file in files.items() if not (folder / path).exists()}:
        try:
            with fetching(checkpoint.name):
                vault.get_files(keys.experiment_files(experiment), missing, folder)
            remember(folder, missing, vault.ledger.index)
        except FileNotFoundError as error:
            if not folder.exists():
                fix = f"on the machine that has it, monte push {experiment.name} --checkpoint {checkpoint.name}"
                raise Refusal("E_NOT_FOUND", f"{checkpoint.name} is neither here nor in the Vault", fix) from error
    if changes := differences(folder, files, vault.ledger.index, ignore=None if state else STATE):
        fix = f"restore it, or delete {folder} if the Vault has a copy"
        raise Refusal(code, f"{checkpoint.name} fails its checksum: {first_few(changes)}", fix)
    return folder


def ensure_frozen(vault: Vault, experiment: Experiment, files: Files, folder: Path, what: str) -> Path:
    """Return a folder that an experiment pins, fetched if need be, once it holds exactly the frozen bytes."""
    if not folder.exists():
        try:
            with scratch_folder(folder) as staging, fetching(what):
                vault.get_files(keys.experiment_files(experiment), files, staging)
                place_folder(staging, folder)
        except FileNotFoundError as error:
            fix = f"on the machine that made it, monte sync {experiment.name}"
            raise Refusal("E_NOT_FOUND", f"{what} is neither here nor in the Vault", fix) from error
    if changes := differences(folder, files, vault.ledger.index):
        fix = f"delete {folder}, and it is fetched from the Vault again"
        raise Refusal("E_CORRUPT_STATE", f"{what} is not as it was frozen: {first_few(changes)}", fix)
    return folder


def fetched_model_folder(vault: Vault, model: ModelPin) -> Path:
    return vault.ledger.root / "models" / model.weights.removeprefix("sha256:")


def fetch_model(vault: Vault, experiment: Experiment, model: ModelPin) -> None:
    """Bring a model folder that another machine pushed. A missing one is `FileNotFoundError`."""
    with scratch_folder(folder := fetched_model_folder(vault, model)) as staging, fetching(model.source):
        vault.get_files(keys.experiment_files(experiment), model.files, staging)
        if folder.is_symlink():
            folder.unlink()
        place_folder(staging, folder)
    remember(folder, model.files, vault.ledger.index)
