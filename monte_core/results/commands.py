"""Writing the command that gives an interrupted launch's plan again."""

import json
import shlex
from collections.abc import Iterator

from monte_core.api import Json
from monte_core.evidence.records import UNKNOWN, InLoop, TrainPlan
from monte_core.tables.cells import as_text


def chunk_command(plan: TrainPlan, place: InLoop | None) -> str:
    """Write it for a chunk, alone or as the first of what is left of its loop."""
    if plan.imported:
        model = plan.imported.model
        words = ["monte", "import", plan.experiment, model.source if model.files else model.weights]
        words += ["--steps", str(plan.imported.steps)] if plan.imported.steps else []
        return shlex.join(words if plan.source == UNKNOWN else [*words, "--trained-on", plan.source])
    words = ["monte", "loop" if place else "train", plan.experiment]
    if place:
        words += _flags(cycles=place.cycles - place.cycle + 1, patience=place.patience, keep=place.keep)
    return shlex.join([*words, *_flags(steps=plan.steps), *_training(plan, plan.settings)])


def sweep_command(first: TrainPlan, place: InLoop) -> str:
    """Write it for a sweep, given the first chunk of any of its trials."""
    asked = place.sweep
    assert asked
    words = ["monte", "sweep", first.experiment]
    for key, values in asked.grid.items():
        words += ["--try", f"{key}={','.join(map(json.dumps, values))}"]
    parallel = asked.parallel if asked.parallel > 1 else None
    words += _flags(cycles=place.cycles, trials=asked.draws, parallel=parallel, keep=place.keep)
    words += _flags(epochs=asked.epochs) if asked.epochs else _flags(steps=first.steps)
    return shlex.join([*words, *_training(first, asked.settings)])


def _flags(**values: object) -> list[str]:
    return [word for name, value in values.items() if value is not None for word in (f"--{name}", str(value))]


def _training(plan: TrainPlan, settings: Json) -> Iterator[str]:
    yield from ("--recipe", plan.algorithm)
    for source in plan.sources:
        yield from ("--source", source.name, *(["--mix", f"{source.name}={source.share}"] if source.share else []))
    if plan.resume:
        yield from ("--parent", str(plan.parent))
    else:
        yield from (*(["--weights-from", plan.parent] if plan.parent else ["--from-base"]), "--trainer", plan.trainer)
        for key, value in settings.items():
            yield from ("--set", f"{key}={as_text(value)}")
    yield from ("--launcher", plan.launcher.name)
    for key, value in plan.launcher.options.items():
        yield from ("--launcher-set", f"{key}={as_text(value)}")
    yield from ["--drop-overlap"] if plan.dropped_rows else []
    yield from ["--label", plan.label] if plan.label else []
