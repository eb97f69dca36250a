"""What may be done next. Each gate returns what it found, or refuses."""

import shlex
from collections.abc import Iterable, Sequence

import attrs

from monte_core.api import Json, Refusal
from monte_core.api._options import as_flags
from monte_core.evidence.conclusions import score_again, unanswered_by, unanswered_in_words
from monte_core.evidence.history import Checkpoint, History, Run, cohort_differences
from monte_core.evidence.records import PluginSpec, Usage
from monte_core.evidence.scoreboard import Scoreboard


def require_mock_agrees(history: History, *, mock: bool, plugin: str) -> None:
    if history.mock is not None and history.mock != mock:
        kind, other = ("mock", "real") if history.mock else ("real", "mock")
        cause = f"{history.experiment.name} is a {kind} experiment and {plugin} is {other}"
        raise Refusal("E_REFUSAL", cause, f"start a {other} one: monte experiment init --help")


def require_no_ticket(history: History, what: str) -> None:
    if history.tickets:
        cause = f"{history.experiment.name} has spent its claim, and takes no more {what}"
        raise Refusal("E_REFUSAL", cause, "start a new one: monte experiment init --help")


def require_baseline(history: History) -> None:
    name = history.experiment.name
    if not history.has_baseline:
        exams = history.unscored(history.baselines[-1].cohort) if history.baselines else history.experiment.exams
        missing = ", ".join(exam.name for exam in exams)
        raise Refusal("E_NO_BASELINE", f"{name} has no baseline on {missing}", f"monte eval {name}")


def require_comparable(history: History, cohort: Json, serving: PluginSpec | None) -> None:
    if history.cohorts and cohort not in history.cohorts:
        changed = min((cohort_differences(known, cohort) for known in reversed(history.cohorts)), key=len)
        fix = f"restore it, or score the base model again: {_rebaseline_command(history, serving)}"
        if history.tickets:
            fix = "restore it; once the claim is spent, the base model is not scored again"
        raise Refusal("E_NOT_COMPARABLE", f"this setup differs from the baseline's in {'; '.join(changed)}", fix)


def _rebaseline_command(history: History, serving: PluginSpec | None) -> str:
    words = ["monte", "eval", history.experiment.name, "--rebaseline"]
    if serving and serving != history.default_serving:
        words += ["--serving", serving.name, *as_flags("--serving-set", serving.options)]
    return shlex.join(words)


def towards_the_claim(history: History) -> str:
    """Return the claim's command if there is something to claim on, and otherwise the one that says what is next."""
    name = history.experiment.name
    is_ready = any(plan.checkpoint for _, plan in history.evals) and not history.claim
    return f"monte eval {name} --claim" if is_ready else f"monte status {name}"


def require_unclaimed(history: History) -> None:
    if history.claim:
        name = history.experiment.name
        raise Refusal("E_REFUSAL", f"{name} has made its one claim", f"monte show {name}/claim")


def require_no_conflict(name: str, conflicts: Sequence[str]) -> None:
    if conflicts:
        records = ", ".join(conflicts[:3]) + (f" and {len(conflicts) - 3} more" if len(conflicts) > 3 else "")
        cause = f"{name} has a conflict: a data root and the Vault hold different bytes of {records}"
        raise Refusal("E_CORRUPT_STATE", cause, "monte fsck says where; delete the wrong copy, then monte sync")


def claim_attempt(
    history: History, cohort: Json, *, here: bool, restart: bool, serving: PluginSpec | None = None
) -> int:
    """Return the attempt that a claim would be: 1 for a first one or its resumption, 2 for the one restart.

    `here` says that the newest ticket was taken in this data root.
    """
    name = history.experiment.name
    require_unclaimed(history)
    if not history.tickets:
        if restart:
            raise Refusal("E_REFUSAL", f"{name} has no interrupted claim to restart", towards_the_claim(history))
        require_comparable(history, cohort, serving)
        return 1
    ticket = history.tickets[-1]
    same = ticket.cohort == cohort
    if restart and ticket.attempt > 1:
        fix = f"monte eval {name} --claim, on the machine that restarted it"
        raise Refusal("E_REFUSAL", f"the claim of {name} has had its one restart", fix)
    if restart and here and same:
        raise Refusal("E_REFUSAL", "this claim can resume here, so it may not restart", f"monte eval {name} --claim")
    if restart:
        return 2
    last_resort = f"; if that is gone, monte eval {name} --claim --restart" if ticket.attempt == 1 else ""
    if not here:
        raise Refusal("E_REFUSAL", f"another machine holds the claim's ticket for {name}", f"resume there{last_resort}")
    if not same:
        changed = "; ".join(cohort_differences(ticket.cohort, cohort))
        cause = f"this setup differs from the ticket's in {changed}"
        raise Refusal("E_NOT_COMPARABLE", cause, f"restore it{last_resort}")
    return ticket.attempt


def claimable(scoreboard: Scoreboard, cohort: Json) -> Checkpoint:
    """Return the checkpoint that dev selects, or refuse when there is none."""
    name = scoreboard.history.experiment.name
    if selected := scoreboard.selection(cohort):
        return selected
    if scoreboard.candidates(cohort):
        cause = "nothing to select: every scored checkpoint has been deleted or has not passed every guard"
        raise Refusal("E_REFUSAL", cause, f"monte status {name}")
    if again := scoreboard.to_score_again(cohort):
        fix = f"monte eval {name} --checkpoint {again[0]}"
        raise Refusal("E_REFUSAL", f"nothing to select: {score_again(again)}", fix)
    raise Refusal("E_REFUSAL", "nothing to select: no checkpoint has a dev eval in this cohort", f"monte status {name}")


def promotable(scoreboard: Scoreboard) -> Run:
    """Return the claim if it earns a promotion, and otherwise refuse."""
    history, delta = scoreboard.history, scoreboard.claim_delta
    name = history.experiment.name
    require_no_conflict(name, history.conflicts)
    if history.claim is None or delta is None:
        raise Refusal("E_REFUSAL", f"{name} has no claim to promote on", towards_the_claim(history))
    if delta.method == "unpaired":
        cause = "the claim is unpaired, because its per-task files are missing"
        raise Refusal("E_REFUSAL", cause, f"monte sync {name}")
    final = f"that is the result; see it with monte status {name}"
    if delta.direction == "worse":
        cause = f"{name} is worse than the base model: the claim's interval lies below zero"
        raise Refusal("E_REFUSAL", cause, final)
    if not delta.improved:
        cause = f"{name} is an honest null: the claim's interval does not lie above zero"
        raise Refusal("E_REFUSAL", cause, final)
    if scoreboard.unbeaten:
        cause = f"the claim beats the base model but not the rival {', '.join(scoreboard.unbeaten)}"
        silent = unanswered_by(scoreboard.alternatives(history.claim, history.experiment.test.name))
        for rival, counts in silent.items():
            cause += f"; as for {rival}, {unanswered_in_words(counts)}" if rival in scoreboard.unbeaten else ""
        raise Refusal("E_REFUSAL", cause, final)
    return history.claim


@attrs.frozen(kw_only=True)
class Reuse:
    other_claims: int = 0
    visible_uses: int = 0


def sealed_reuse(own: Usage, others: Iterable[tuple[Usage, bool]]) -> Reuse:
    """Count how often other experiments, each given with whether it claimed, have drawn on these sealed prompts."""
    sealed = set(own.sealed.split())
    claims = uses = 0
    for other, claimed in others:
        claims += claimed and not sealed.isdisjoint(other.sealed.split())
        uses += not sealed.isdisjoint(other.visible.split())
    return Reuse(other_claims=claims, visible_uses=uses)
