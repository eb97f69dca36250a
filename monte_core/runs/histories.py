"""Getting an experiment's history: from here, from the Vault when it is not here, or freshly synced."""

from monte_core.api import Refusal
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Run
from monte_core.evidence.naming import find_run, split_run_name
from monte_core.vault.sync import sync_experiment
from monte_core.vault.weights import fetching


def require_here(site: Site, name: str) -> None:
    if not site.ledger.has(name):
        with fetching(f"the experiment {name}"):
            sync_experiment(site.vault, name)
        site.ledger.experiment(name)


def history_of(site: Site, name: str) -> History:
    require_here(site, name)
    return site.ledger.history(name)


def named_run(site: Site, name: str) -> tuple[History, Run]:
    experiment, run = split_run_name(name)
    history = history_of(site, experiment)
    return history, find_run(history, run)


def try_sync(site: Site, name: str) -> Refusal | None:
    """An unreachable Vault is returned, for the caller to warn of or to raise."""
    try:
        sync_experiment(site.vault, name)
    except Refusal as refusal:
        if refusal.code != "E_STORAGE":
            raise
        return refusal
    return None


def sync_or_warn(site: Site, name: str) -> None:
    """After work that is safely on disk, nothing about the Vault is worth failing for."""
    try:
        sync_experiment(site.vault, name)
    except Refusal as refusal:
        site.console.warn(f"not synced to the Vault: {refusal.cause} (monte sync {name})")
