"""Which weights `push`, `pull` and `prune` move."""

from pathlib import Path

from monte_core.api import Json, Refusal
from monte_core.catalog.models import local_folder, model_folder
from monte_core.catalog.site import Site
from monte_core.evidence.history import Checkpoint, History
from monte_core.evidence.records import Lost, ModelPin, total_size
from monte_core.ledger.files import remove_folder
from monte_core.ledger.records import now, write_record
from monte_core.runs.pairing import Pairing
from monte_core.vault import weights


def _folder_models(history: History) -> list[ModelPin]:
    """A hub model needs no pushing, and a mock experiment reads none."""
    teachers = (checkpoint.plan.teacher for checkpoint in history.checkpoints.values())
    models = (history.experiment.model, *(rival.model for rival in history.experiment.rivals), *teachers)
    return [] if history.mock else list({model.weights: model for model in models if model and model.files}.values())


def is_here(site: Site, checkpoint: Checkpoint) -> bool:
    return site.ledger.checkpoint_folder(checkpoint).is_dir()


def push_weights(site: Site, history: History, checkpoints: list[Checkpoint]) -> Json:
    """The checkpoints, and the model folders that another machine needs to use them."""
    experiment, sent = history.experiment, 0
    stored = weights.listing(site.vault, experiment)
    for checkpoint in checkpoints:
        if not weights.is_stored(experiment, checkpoint.files, stored):
            if not is_here(site, checkpoint):
                raise Refusal(
                    "E_NOT_FOUND", f"{checkpoint.name} is not on this machine", "push it from the one that has it"
                )
            sent += weights.push(
                site.vault, experiment, site.ledger.checkpoint_folder(checkpoint), checkpoint.files, link=True
            )
    models = []
    for model in _folder_models(history):
        if folder := local_folder(site, model):
            # The user may edit their own folder in place, so the Vault must not share its blocks.
            sent += weights.push(site.vault, experiment, folder, model.files, link=False)
            models.append(model.label)
    return {"checkpoints": [checkpoint.name for checkpoint in checkpoints], "models": models, "uploaded": sent}


def pull_weights(site: Site, history: History, named: Checkpoint | None) -> Json:
    """One checkpoint, or all that the Vault holds."""
    experiment = history.experiment
    with weights.fetching(f"the weights of {experiment.name}"):
        stored = weights.listing(site.vault, experiment)
    held = [
        one for one in history.checkpoints.values() if weights.is_stored(experiment, one.files, stored, whole=False)
    ]
    checkpoints = [named] if named else [one for one in held if one.run.admissible]
    wanted = (one for one in history.checkpoints.values() if one.run.admissible and one.name not in history.lost)
    if not named and (elsewhere := [one.name for one in wanted if one not in held and not is_here(site, one)]):
        fix = f"monte push {experiment.name}, on the machine that has it"
        site.console.warn(f"the Vault does not hold all of {', '.join(elsewhere)} ({fix})")
    for checkpoint in checkpoints:
        weights.ensure_checkpoint(site.vault, experiment, checkpoint, state=True)
    models = [model for model in _folder_models(history) if weights.is_stored(experiment, model.files, stored)]
    for model in models:
        model_folder(site, experiment, model)
    return {"checkpoints": [checkpoint.name for checkpoint in checkpoints], "models": [model.label for model in models]}


def prune(site: Site, history: History, *, yes: bool) -> Json:
    experiment = history.experiment
    stored = weights.listing(site.vault, experiment)
    here = [checkpoint for checkpoint in history.checkpoints.values() if is_here(site, checkpoint)]
    copied = [one for one in here if weights.is_stored(experiment, one.files, stored)]
    needed = _needed(site, history)
    only = [one for one in here if one not in copied]
    doomed = [one for one in only if one.name not in needed]
    leftovers = _leftovers(site, history)
    if (doomed or leftovers) and not yes:
        names = [one.name for one in doomed] + [f"what {folder.parent.name} left unfinished" for folder in leftovers]
        site.console.confirm(f"delete the only copy of {', '.join(names)}?")
    for checkpoint in doomed:
        lost = site.ledger.folder(experiment.name) / "lost" / f"{checkpoint.run.id}.json"
        write_record(lost, Lost(checkpoint=checkpoint.name, time=now()))
    torn_downloads = site.ledger.folder(experiment.name).glob("runs/*/checkpoints/.*.tmp")
    for folder in [*map(site.ledger.checkpoint_folder, doomed), *leftovers, *torn_downloads]:
        remove_folder(folder)
    # The needed ones go last, since reading their copies back takes disk space.
    for checkpoint in sorted(copied, key=lambda one: one.name in needed):
        if checkpoint.name not in needed or weights.is_intact(site.vault, experiment, checkpoint.files):
            remove_folder(site.ledger.checkpoint_folder(checkpoint))
        else:
            site.console.warn(f"the Vault's copy of {checkpoint.name} is damaged (monte fsck)")
            copied.remove(checkpoint)
            only.append(checkpoint)
    return {
        "pruned": [one.name for one in copied + doomed],
        "lost": [one.name for one in doomed],
        "kept": [one.name for one in only if one.name in needed],
        "bytes": sum(total_size(one.files) for one in copied + doomed),
    }


def _needed(site: Site, history: History) -> set[str | None]:
    """Tips, each cohort's selection, and the reference that continuing a tip would need."""
    standing = Pairing(site, history).standing
    selected = [standing.selection(cohort) for cohort in history.cohorts]
    references = {tip.plan.reference for tip in history.tips}
    return {checkpoint.name for checkpoint in (*history.tips, *selected) if checkpoint} | references


def _leftovers(site: Site, history: History) -> list[Path]:
    unfinished = (run for run in history.runs if run.status in ("failed", "stopped", "abandoned"))
    folders = (site.ledger.run_folder(run) / "checkpoints" for run in unfinished)
    return [folder for folder in folders if any(path.is_file() for path in folder.rglob("*"))]
