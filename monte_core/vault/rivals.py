"""The files of fair rivals. They go to the Vault with the records, and come from it when they are needed."""

from collections.abc import Iterable
from pathlib import Path

from monte_core.evidence.records import Experiment, Rival
from monte_core.ledger.files import place_copy
from monte_core.vault import weights
from monte_core.vault.objects import Vault


def keep_fitted(vault: Vault, experiment: Experiment, fitted: Iterable[tuple[Rival, Path]]) -> list[Path]:
    """Copy each rival's files into the experiment's folder, and return the folders that are new."""
    placed = []
    for rival, source in fitted:
        if rival.fit and not (folder := vault.ledger.rival_folder(experiment.name, rival.fit)).exists():
            place_copy(source, folder)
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
    folder = vault.ledger.rival_folder(experiment.name, rival.fit)
    return weights.ensure_frozen(vault, experiment, rival.fit.files, folder, f"the rival {rival.name}")
