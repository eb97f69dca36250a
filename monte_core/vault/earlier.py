"""The file of prompts that an experiment's earlier rounds used. It goes to the Vault at init, and comes when needed."""

from pathlib import Path

from monte_core.evidence.records import Experiment
from monte_core.ledger.files import place_copy
from monte_core.vault import weights
from monte_core.vault.objects import Vault


def keep_earlier(vault: Vault, experiment: Experiment, source: Path) -> None:
    """Copy the file, if the experiment pins one, into the experiment's folder."""
    if experiment.earlier:
        place_copy(source, vault.ledger.earlier_folder(experiment.name))


def push_earlier(vault: Vault, experiment: Experiment, folder: Path) -> int:
    """Upload the file if it is in `folder` and the Vault lacks it, and return how many were sent."""
    is_here = experiment.earlier and folder.is_dir()
    return weights.push(vault, experiment, folder, experiment.earlier, link=False) if is_here else 0


def ensure_earlier(vault: Vault, experiment: Experiment) -> Path:
    """Return the file's folder, fetched if need be, once it holds exactly the bytes that were frozen."""
    folder, what = vault.ledger.earlier_folder(experiment.name), f"the list of prompts used before {experiment.name}"
    return weights.ensure_frozen(vault, experiment, experiment.earlier, folder, what)
