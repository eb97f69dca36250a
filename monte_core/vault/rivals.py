"""The files of fair rivals. They go to the Vault with the records, and come from it when they are needed."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from monte_core.api import Refusal
from monte_core.evidence.records import Experiment, Rival
from monte_core.ledger.files import place_folder, scratch_folder
from monte_core.ledger.hashing import differences, first_few
from monte_core.vault import keys, weights
from monte_core.vault.objects import Vault


def keep_fitted(vault: Vault, experiment: Experiment, fitted: Iterable[tuple[Rival, Path]]) -> list[Path]:
    """Copy each rival's files into the experiment's folder, and return the folders that are new."""
    placed = []
    for rival, source in fitted:
        if rival.fit and not (folder := vault.ledger.rival_folder(experiment.name, rival.fit)).exists():
            with scratch_folder(folder) as staging:
                shutil.copytree(source, staging, dirs_exist_ok=True)
                place_folder(staging, folder)
            placed.append(folder)
    return placed


def push_fitted(vault: Vault, experiment: Experiment, fitted: Iterable[tuple[Rival, Path]]) -> int:
    """Upload what the Vault lacks of each rival's files, and return how many were sent."""
    return sum(weights.push(vault, experiment, at, rival.fit.files, link=False) for rival, at in fitted if rival.fit)


def fitted_here(vault: Vault, experiment: Experiment, rivals: Iterable[Rival]) -> list[tuple[Rival, Path]]:
    """List the fair rivals whose files are on this machine, each with its folder."""
    folders = ((rival, vault.ledger.rival_folder(experiment.name, rival.fit)) for rival in rivals if rival.fit)
    return [(rival, folder) for rival, folder in folders if folder.is_dir()]


def ensure_fitted(vault: Vault, experiment: Experiment, rival: Rival) -> Path:
    """Return a fair rival's folder, fetched if need be, once it holds exactly the bytes that were frozen."""
    assert rival.fit
    folder, files = vault.ledger.rival_folder(experiment.name, rival.fit), rival.fit.files
    if not folder.exists():
        try:
            with scratch_folder(folder) as staging, weights.fetching(f"the rival {rival.name}"):
                vault.get_files(keys.experiment_files(experiment), files, staging)
                place_folder(staging, folder)
        except FileNotFoundError as error:
            cause = f"the files of the rival {rival.name} are neither here nor in the Vault"
            raise Refusal(
                "E_NOT_FOUND", cause, f"on the machine that built it, monte sync {experiment.name}"
            ) from error
    if changes := differences(folder, files, vault.ledger.index):
        cause = f"the rival {rival.name} is not as it was frozen: {first_few(changes)}"
        raise Refusal("E_CORRUPT_STATE", cause, f"delete {folder}, and it is fetched from the Vault again")
    return folder
