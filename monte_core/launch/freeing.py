"""Freeing the weights of superseded checkpoints: `--keep`, and what `prune` shares with it."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from monte_core.api import Json, Refusal
from monte_core.context import Context
from monte_core.evidence.history import Checkpoint
from monte_core.evidence.records import Lost
from monte_core.evidence.scoreboard import rank
from monte_core.hosting.converted import cache_of
from monte_core.launch.pushing import is_here
from monte_core.ledger.encoding import now, write_record
from monte_core.ledger.files import remove_folder
from monte_core.results.open_experiment import OpenExperiment, sync_or_warn
from monte_core.vault import weights


def needed_checkpoints(opened: OpenExperiment, given_up: Collection[str] = ()) -> set[str | None]:
    """Name the tips that are not `given_up`, the reference that continuing each needs, and each cohort's selection."""
    history = opened.history
    selected = [opened.scoreboard.selection(cohort) for cohort in history.cohorts]
    tips = [tip for tip in history.tips if tip.name not in given_up]
    return {checkpoint.name for checkpoint in (*tips, *selected) if checkpoint} | {tip.plan.reference for tip in tips}


def record_lost(context: Context, checkpoint: Checkpoint) -> None:
    path = context.ledger.folder(checkpoint.plan.experiment) / "lost" / f"{checkpoint.run.id}.json"
    write_record(path, Lost(checkpoint=checkpoint.name, time=now()))


def remove_weights(folder: Path) -> tuple[int, bool]:
    """Remove a folder. Return the bytes freed, and whether a file freed none because it is also linked elsewhere."""
    statuses = [path.lstat() for path in folder.rglob("*") if path.is_file()]
    links = Counter(status.st_ino for status in statuses)
    remove_folder(folder)
    freed = {one.st_ino: one.st_size for one in statuses if links[one.st_ino] == one.st_nlink}
    return sum(freed.values()), len(freed) < len(links)


def free_superseded(
    opened: OpenExperiment, cohort: Json, own: Sequence[Checkpoint], *, keep: int, given_up: Collection[str] = ()
) -> None:
    """Remove the scored ones among a launch's `own` checkpoints, but for the `keep` best and those that are needed.

    `given_up` names checkpoints that the launch will not continue, although nothing descends from them.
    """
    context, names = opened.context, {one.name for one in own}
    scored = (one for one in opened.scoreboard.candidates(cohort) if None not in one.guards.values())
    ranked = sorted((one for one in scored if one.checkpoint.name in names), key=rank)
    kept = needed_checkpoints(opened, given_up) | set([one.checkpoint.name for one in ranked if one.eligible][:keep])
    spare = [one.checkpoint for one in ranked if one.checkpoint.name not in kept and is_here(context, one.checkpoint)]
    if not spare:
        return
    try:
        stored = weights.listing(context.vault, opened.experiment)
    except Refusal:
        stored = {}
    freed = []
    for checkpoint in spare:
        if not weights.is_stored(opened.experiment, checkpoint.files, stored):
            record_lost(context, checkpoint)
        folders = (cache_of(context, checkpoint.weights), context.ledger.checkpoint_folder(checkpoint))
        freed += [remove_weights(folder) for folder in folders if folder.is_dir()]
    megabytes = sum(size for size, _ in freed) / 1e6
    linked = f"; the Vault's copies stay until monte prune {opened.name} --vault" * any(link for _, link in freed)
    context.console.say(f"freed {', '.join(one.name for one in spare)} ({megabytes:,.0f} MB){linked}")
    sync_or_warn(context, opened.name)
    opened.refresh()
