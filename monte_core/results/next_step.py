"""The command that `status` suggests, and what it warns of."""

import json
import shlex

from monte_core.evidence.conclusions import score_again
from monte_core.evidence.history import Checkpoint, History, Run
from monte_core.evidence.records import UNKNOWN, TrainPlan
from monte_core.evidence.scoreboard import Candidate, Scoreboard, proves_gain
from monte_core.ledger.store import Ledger


def next_command(
    scoreboard: Scoreboard, candidates: list[Candidate], selected: Checkpoint | None, dests: list[str], ledger: Ledger
) -> str:
    history = scoreboard.history
    scored = {one.checkpoint.name: one for one in candidates if None not in one.guards.values()}
    promising = selected is not None and selected.name in scored and scored[selected.name].delta.improved
    unscored = [tip.name for tip in history.tips if tip.name not in scored][-1:] + scoreboard.unscored
    # Launched here, it would meet another cohort than the last run did.
    on_box = any(run.started.box and run.started.machine != ledger.machine for run in history.runs[-1:])
    name, remote = history.experiment.name, " --remote" if on_box else ""
    if history.conflicts:
        return "monte fsck"
    if delta := scoreboard.claim_delta:
        if dests and "://" not in dests[-1]:
            return f"monte verify {shlex.quote(dests[-1])}"
        if proves_gain(delta) and not scoreboard.unbeaten and not history.mock and not dests:
            return f"monte promote {name} --confirm {name} --dest {name}-model"
        return f"monte sync {name}" if delta.method == "unpaired" else f"monte report {name}"
    if running := [run for run in history.runs if run.status == "running" and not run.outlived]:
        return f"monte logs {running[-1].name} --follow"
    if history.tickets:
        return f"monte eval {name} --claim{remote}"
    if not history.has_baseline:
        return f"monte eval {name}{remote}"
    if _is_interrupted(last := history.runs[-1]) and isinstance(last.plan, TrainPlan) and (on_box or ledger.owns(last)):
        place = last.started.loop
        return _launching(last.plan, place.cycles - place.cycle + 1 if place else None) + remote
    if unscored:
        return f"monte eval {name} --checkpoint {unscored[0]}{remote}"
    if promising:
        return f"monte eval {name} --claim{remote}"
    if not history.tips:
        return f"monte loop {name} --cycles 2 --steps 10 --recipe sft --source SOURCE --from-base{remote}"
    tip = history.tips[-1]
    if tip.plan.imported:
        return f"monte import {name} MODEL"
    flags = f"--steps {tip.plan.steps} --recipe {tip.plan.algorithm} --source {tip.plan.source}"
    return f"monte loop {name} --cycles 1 {flags} --parent {tip.name}{remote}"


def _is_interrupted(run: Run) -> bool:
    return not run.plan.smoke and (run.outlived or run.status in ("stopped", "abandoned"))


def _launching(plan: TrainPlan, cycles: int | None) -> str:
    """Write the command that gives this chunk's plan again, alone or as the first of a loop."""
    if plan.imported:
        model = plan.imported.model
        words = ["monte", "import", plan.experiment, model.source if model.files else model.weights]
        words += ["--steps", str(plan.imported.steps)] if plan.imported.steps else []
        return shlex.join(words if plan.source == UNKNOWN else [*words, "--trained-on", plan.source])
    words = (
        ["monte", "loop", plan.experiment, "--cycles", str(cycles)] if cycles else ["monte", "train", plan.experiment]
    )
    words += ["--steps", str(plan.steps), "--recipe", plan.algorithm, "--source", plan.source]
    if plan.resume:
        words += ["--parent", str(plan.parent)]
    else:
        words += [*(["--weights-from", plan.parent] if plan.parent else ["--from-base"]), "--trainer", plan.trainer]
        for key, value in plan.settings.items():
            words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    words += ["--launcher", plan.launcher.name]
    for key, value in plan.launcher.options.items():
        words += ["--launcher-set", f"{key}={value}"]
    words += ["--drop-overlap"] if plan.dropped_rows else []
    return shlex.join([*words, "--label", plan.label] if plan.label else words)


def status_warnings(scoreboard: Scoreboard) -> list[str]:
    history = scoreboard.history
    warnings = [
        f"the trainer of {run.name} is still running, though the monte that started it has gone; "
        f"the same command waits for it, and monte stop {run.name} ends it"
        for run in history.runs
        if run.outlived
    ]
    if history.conflicts:
        warnings.append(f"machines disagree on {', '.join(history.conflicts[:3])}, so these results may be wrong")
    if history.shown:
        warnings += scoreboard.drift(history.shown.cohort)
    if scoreboard.unscored:
        warnings.append(score_again(scoreboard.unscored))
    return warnings + _interrupted_loop(history)


def _interrupted_loop(history: History) -> list[str]:
    return [
        f"a loop was interrupted in cycle {place.cycle} of {place.cycles}; the same command goes on from there"
        for run in history.runs[-1:]
        if (place := run.started.loop) and place.cycle and _is_interrupted(run) and not run.outlived
    ]
