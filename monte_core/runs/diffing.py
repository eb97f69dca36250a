"""The tasks won and lost between two evals."""

from collections import Counter, defaultdict

from monte_core.api import Json, Refusal, nearest
from monte_core.catalog import sources
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Run, Scored, cohort_differences
from monte_core.evidence.records import RIVAL, TARGET, EvalPlan
from monte_core.ledger.manifests import Ref
from monte_core.runs.pairing import Pairing
from monte_core.runs.sheets import read_lines
from monte_core.runs.views import delta_view


def diff_runs(site: Site, history: History, before: Run | None, after: Run, rival: str | None) -> Json:
    """Without `before`, the baseline; with `rival`, that rival's answers in it."""
    plans = [_plan(run) for run in (before or after, after)]
    if plans[0].cohort != plans[1].cohort:
        changed = "; ".join(cohort_differences(plans[0].cohort, plans[1].cohort))
        raise Refusal("E_NOT_COMPARABLE", f"the two evals differ in {changed}", "name two of one cohort")
    rivals = [one.name for one in history.experiment.rivals]
    if rival is not None and rival not in rivals:
        raise Refusal("E_NOT_FOUND", f"{history.experiment.name} has no rival {rival!r}", nearest(rival, rivals))
    pairs = [
        (other, Scored(after, result))
        for result in after.results
        if result.subject == TARGET and (other := _other_side(history, before, after, result.exam, rival))
    ]
    shown = [pair for pair in pairs if not history.is_blind(pair[1].result.exam)]
    if not shown:
        cause = "the exams that they share are blind until the claim" if pairs else "the two evals share no exam"
        raise Refusal("E_REFUSAL", cause, f"monte status {history.experiment.name}")
    pairing = Pairing(site, history)
    exams = [_diff_exam(site, pairing, *pair) for pair in shown]
    flips = {side: [flip for exam in exams for flip in exam.pop(side)] for side in ("won", "lost")}
    named = {"before": shown[0][0].run.id, "after": after.id, "rival": rival}
    return {"experiment": history.experiment.name, **named, "exams": exams, **flips}


def _plan(run: Run) -> EvalPlan:
    if not isinstance(run.plan, EvalPlan) or not run.admissible:
        raise Refusal("E_REFUSAL", f"{run.name} is not an admissible eval", f"monte status {run.plan.experiment}")
    return run.plan


def _other_side(history: History, before: Run | None, after: Run, exam: str, rival: str | None) -> Scored | None:
    subject = RIVAL + rival if rival else TARGET
    usual = history.other_side(after, exam, subject) if rival else history.other_side(after, exam)
    # A claim may have graded its baseline's answers again, and those are the grades that it is paired with.
    pinned = [planned.baseline for planned in _plan(after).exams if planned.name == exam]
    if usual and (before is None or before.id in pinned):
        return usual
    result = (before or after).result(exam, subject) if before or rival else None
    return Scored(before or after, result) if result else None


def _diff_exam(site: Site, pairing: Pairing, before: Scored, after: Scored) -> Json:
    exam, delta = after.result.exam, pairing.compare(before, after)
    old, new = pairing.scores(before), pairing.scores(after)
    flipped = {task for task in new if new[task].reward != old[task].reward}
    answers = [_answers(pairing, side, flipped) for side in (before, after)]
    flips: dict[str, list[Json]] = {"won": [], "lost": []}
    by_label: dict[str, Counter[str]] = defaultdict(Counter)
    for task in sources.frozen_tasks(site, sources.intact(site, Ref.exam(exam), "E_REFUSAL")):
        by_label[task.answer or ""]["tasks"] += 1
        if task.id in flipped:
            side = "won" if new[task.id].reward > old[task.id].reward else "lost"
            by_label[task.answer or ""][side] += 1
            sides = {
                name: {"reward": scores[task.id].reward, "truncated": scores[task.id].truncated, "text": texts[task.id]}
                for name, scores, texts in zip(("before", "after"), (old, new), answers, strict=True)
            }
            flips[side].append({"exam": exam, "id": task.id, "prompt": task.prompt, "label": task.answer, **sides})
    totals = [
        {"label": label, "tasks": counts["tasks"], "won": counts["won"], "lost": counts["lost"]}
        for label, counts in sorted(by_label.items())
        if counts["won"] or counts["lost"]
    ]
    return {"exam": exam, "tasks": len(new), "delta": delta_view(delta), "by_label": totals, **flips}


def _answers(pairing: Pairing, scored: Scored, tasks: set[str]) -> dict[str, str]:
    """With repeats, the first answer."""
    lines = read_lines(pairing.require(scored))
    return {line["id"]: line["text"] for line in lines if line["id"] in tasks and line["repeat"] == 0}
