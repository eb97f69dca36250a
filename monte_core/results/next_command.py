"""The one command that `status` suggests."""

import shlex

from monte_core.evidence.history import Checkpoint
from monte_core.evidence.scoreboard import Candidate, Scoreboard, proves_gain
from monte_core.ledger.store import Ledger


def next_command(
    scoreboard: Scoreboard,
    candidates: list[Candidate],
    selected: Checkpoint | None,
    promotions: list[str],
    ledger: Ledger,
) -> str:
    history = scoreboard.history
    scored = {one.checkpoint.name: one for one in candidates if None not in one.guards.values()}
    promising = selected is not None and selected.name in scored and scored[selected.name].delta.improved
    unscored = [tip for tip in history.tips if tip.name not in scored]
    # Launched here, it would meet another cohort than the last run did.
    on_box = any(run.started.box and run.started.machine != ledger.machine for run in history.runs[-1:])
    name, remote = history.experiment.name, " --remote" if on_box else ""
    if delta := scoreboard.claim_delta:
        if promotions and "://" not in promotions[-1]:
            return f"monte verify {shlex.quote(promotions[-1])}"
        if proves_gain(delta) and not scoreboard.unbeaten and not history.mock and not promotions:
            return f"monte promote {name} --confirm {name} --dest {name}-model"
        return f"monte sync {name}" if delta.method == "unpaired" else f"monte report {name}"
    if running := [run for run in history.runs if run.status == "running"]:
        return f"monte logs {running[-1].name} --follow"
    if history.tickets:
        return f"monte eval {name} --claim{remote}"
    if not history.has_baseline:
        return f"monte eval {name}{remote}"
    if unscored:
        return f"monte eval {name} --checkpoint {unscored[-1].name}{remote}"
    if promising:
        return f"monte eval {name} --claim{remote}"
    if not history.tips:
        return f"monte loop {name} --cycles 2 --steps 10 --recipe sft --source SOURCE --from-base{remote}"
    tip = history.tips[-1]
    flags = f"--steps {tip.plan.step - tip.plan.start_step} --recipe {tip.plan.algorithm} --source {tip.plan.source}"
    return f"monte loop {name} --cycles 1 {flags} --parent {tip.name}{remote}"
