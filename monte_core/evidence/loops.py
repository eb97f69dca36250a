"""How far a loop has got, from the marks on its runs."""

from collections.abc import Iterable, Sequence

import attrs

from monte_core.api import Json
from monte_core.evidence.history import History, Run
from monte_core.evidence.records import TrainPlan


@attrs.frozen(kw_only=True)
class Resumed:
    """Where an interrupted loop had got to: its last checkpoint, after so many chunks."""

    checkpoint: str
    chunks: int
    scored: bool


def interrupted(history: History, runs: Iterable[Run]) -> Resumed | None:
    """Find where the newest of the loops of `runs` stopped, or return None if it is finished or has no checkpoint."""
    if not (chunks := [run for run in runs if run.plan.kind == "train"]):
        return None
    last, place = chunks[-1], chunks[-1].started.loop
    assert place and isinstance(last.plan, TrainPlan)
    name, done = (last.checkpoint, place.cycle) if last.checkpoint else (last.plan.parent, place.cycle - 1)
    if not done or name not in history.checkpoints:
        return None
    # Chunks that were added by hand since, with --parent, are on its branch too.
    children = {one.plan.parent: one for one in history.usable if one.plan.resume and one.plan.steps == last.plan.steps}
    tip = history.checkpoints[name]
    while done < place.cycles and tip.name in children:
        tip, done = children[tip.name], done + 1
    scored = any(history.first(cohort, tip.name, history.experiment.dev.name) for cohort in history.cohorts)
    if tip.name in history.lost or (scored and done == place.cycles):
        return None
    return Resumed(checkpoint=tip.name, chunks=done, scored=scored)


def since_best(scores: Sequence[float]) -> int:
    """Count the scores after the first of the highest. A tie is no new best."""
    rounded = [round(score, 12) for score in scores]
    return len(rounded) - 1 - rounded.index(max(rounded)) if rounded else 0


def is_out_of_patience(history: History, cohort: Json, tip: str, cycles: int, patience: int | None) -> bool:
    """Say whether the last `patience` of a loop's `cycles` so far brought its lineage no new best dev score."""
    if patience is None or cycles < patience:
        return False
    firsts = (history.first(cohort, one.name, history.experiment.dev.name) for one in history.lineage(tip))
    return since_best([first.result.score for first in firsts if first][::-1]) >= patience


def out_of_patience(cycle: int, cycles: int, patience: int | None) -> str:
    return f"the loop stopped after cycle {cycle} of {cycles}: no new best dev score in the last {patience}"


def has_more(run: Run) -> bool:
    """Say whether a run's loop or sweep may start another after it."""
    place = run.started.loop
    return place is not None and (place.cycle < place.cycles or run.plan.kind == "train" or place.sweep is not None)
