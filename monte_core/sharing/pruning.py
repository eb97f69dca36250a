"""`prune`: removing local weights that the Vault holds, or that nothing needs."""

from collections import Counter
from pathlib import Path

from monte_core import views
from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import Lost
from monte_core.launch.preflight import require_lock
from monte_core.launch.pushing import is_here
from monte_core.ledger.encoding import now, write_record
from monte_core.ledger.files import remove_folder
from monte_core.ledger.locks import try_hold
from monte_core.results.open_experiment import OpenExperiment, require_here, sync_or_warn
from monte_core.sharing.transfers import open_synced
from monte_core.vault import weights


def prune(context: Context, name: str, *, yes: bool) -> views.Pruned:
    require_here(context, name)
    with try_hold(context.ledger.lock(name)) as locked:
        opened = open_synced(context, name)
        require_lock(opened.history, locked)
        pruned = _prune(opened, yes=yes)
    sync_or_warn(context, name)
    return pruned


def _prune(opened: OpenExperiment, *, yes: bool) -> views.Pruned:
    context, history, experiment = opened.context, opened.history, opened.experiment
    stored = weights.listing(context.vault, experiment)
    here = [checkpoint for checkpoint in history.checkpoints.values() if is_here(context, checkpoint)]
    copied = [one for one in here if weights.is_stored(experiment, one.files, stored)]
    needed = _needed(opened)
    only = [one for one in here if one not in copied]
    losing = [one for one in only if one.name not in needed]
    leftovers = _leftovers(context, history)
    if losing or leftovers:
        names = [one.name for one in losing] + [f"what {folder.parent.name} left unfinished" for folder in leftovers]
        context.confirm(f"delete the only copy of {', '.join(names)}?", yes=yes)
    for checkpoint in losing:
        lost = context.ledger.folder(experiment.name) / "lost" / f"{checkpoint.run.id}.json"
        write_record(lost, Lost(checkpoint=checkpoint.name, time=now()))
    torn = [path for run in context.ledger.run_folders(opened.name) for path in run.checkpoints.glob(".*.tmp")]
    removed = [_remove(folder) for folder in (*map(context.ledger.checkpoint_folder, losing), *leftovers, *torn)]
    # The needed ones go last, since reading their copies back takes disk space.
    for checkpoint in sorted(copied, key=lambda one: one.name in needed):
        if checkpoint.name not in needed or weights.is_intact(context.vault, experiment, checkpoint.files):
            removed.append(_remove(context.ledger.checkpoint_folder(checkpoint)))
        else:
            context.console.warn(f"the Vault's copy of {checkpoint.name} is damaged (monte fsck)")
            copied.remove(checkpoint)
            only.append(checkpoint)
    if any(linked for _, linked in removed):
        context.console.warn("weights that are linked from elsewhere, as from a Vault on this disk, still take space")
    return {
        "experiment": opened.name,
        "pruned": [one.name for one in copied + losing],
        "lost": [one.name for one in losing],
        "kept": [one.name for one in only if one.name in needed],
        "bytes": sum(freed for freed, _ in removed),
    }


def _remove(folder: Path) -> tuple[int, bool]:
    """Remove a folder. Return the bytes freed, and whether a file freed none because it is also linked elsewhere."""
    statuses = [path.lstat() for path in folder.rglob("*") if path.is_file()]
    links = Counter(status.st_ino for status in statuses)
    remove_folder(folder)
    freed = {one.st_ino: one.st_size for one in statuses if links[one.st_ino] == one.st_nlink}
    return sum(freed.values()), len(freed) < len(links)


def _needed(opened: OpenExperiment) -> set[str | None]:
    """Name the tips, each cohort's selection, and the reference that continuing a tip would need."""
    history = opened.history
    selected = [opened.scoreboard.selection(cohort) for cohort in history.cohorts]
    references = {tip.plan.reference for tip in history.tips}
    return {checkpoint.name for checkpoint in (*history.tips, *selected) if checkpoint} | references


def _leftovers(context: Context, history: History) -> list[Path]:
    unfinished = (run for run in history.runs if run.status in ("failed", "stopped", "abandoned"))
    folders = (context.ledger.run_folder(run).checkpoints for run in unfinished)
    return [folder for folder in folders if any(path.is_file() for path in folder.rglob("*"))]
