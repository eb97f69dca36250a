"""The file of prompts that an experiment's earlier rounds used. It goes to the Vault at init, and comes when needed."""

import shutil
from pathlib import Path

from monte_core.api import Refusal
from monte_core.evidence.records import Experiment
from monte_core.ledger.files import place_folder, scratch_folder
from monte_core.ledger.hashing import differences, first_few
from monte_core.vault import keys, weights
from monte_core.vault.objects import Vault


def keep_earlier(vault: Vault, experiment: Experiment, source: Path) -> None:
    """Copy the file, if the experiment pins one, into the experiment's folder."""
    if experiment.earlier:
        with scratch_folder(folder := vault.ledger.earlier_folder(experiment.name)) as staging:
            shutil.copytree(source, staging, dirs_exist_ok=True)
            place_folder(staging, folder)


def push_earlier(vault: Vault, experiment: Experiment, folder: Path) -> int:
    """Upload the file if it is in `folder` and the Vault lacks it, and return how many were sent."""
    is_here = experiment.earlier and folder.is_dir()
    return weights.push(vault, experiment, folder, experiment.earlier, link=False) if is_here else 0


def ensure_earlier(vault: Vault, experiment: Experiment) -> Path:
    """Return the file's folder, fetched if need be, once it holds exactly the bytes that were frozen."""
    folder, what = vault.ledger.earlier_folder(experiment.name), f"the list of prompts used before {experiment.name}"
    if not folder.exists():
        try:
            with scratch_folder(folder) as staging, weights.fetching(what):
                vault.get_files(keys.experiment_files(experiment), experiment.earlier, staging)
                place_folder(staging, folder)
        except FileNotFoundError as error:
            fix = f"on the machine that made it, monte sync {experiment.name}"
            raise Refusal("E_NOT_FOUND", f"{what} is neither here nor in the Vault", fix) from error
    if changes := differences(folder, experiment.earlier, vault.ledger.index):
        fix = f"delete {folder}, and it is fetched from the Vault again"
        raise Refusal("E_CORRUPT_STATE", f"{what} is not as it was frozen: {first_few(changes)}", fix)
    return folder
