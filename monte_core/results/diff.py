"""The tasks won and lost between two evals."""

from collections.abc import Sequence
from typing import Literal

from monte_core import views
from monte_core.api import Refusal, nearest
from monte_core.catalog import sources
from monte_core.catalog.columns import no_such_column
from monte_core.evidence.history import History, Run, RunResult, cohort_differences
from monte_core.evidence.naming import find_run, split_run_name
from monte_core.evidence.records import RIVAL, TARGET, EvalPlan
from monte_core.results.figures import figures_view
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.reader import ResultReader
from monte_core.results.result_files import read_lines
from monte_core.results.summaries import delta_view
from monte_core.tables.cells import column_name


def diff_runs(
    opened: OpenExperiment, after: Run, before_name: str | None, rival: str | None, slices: Sequence[str]
) -> views.Diff:
    """Compare `after` with a named eval, or else with its baseline. With `rival`, its answers are the other side."""
    history, before = opened.history, None
    if before_name:
        experiment, name = split_run_name(before_name)
        owner = opened if experiment == opened.name else OpenExperiment(opened.context, experiment)
        before = find_run(owner.history, name)
        if owner is not opened:
            raise Refusal("E_REFUSAL", "the two runs belong to different experiments", "name two of one experiment")
    plans = [_plan(run) for run in (before or after, after)]
    if plans[0].cohort != plans[1].cohort:
        changed = "; ".join(cohort_differences(plans[0].cohort, plans[1].cohort))
        raise Refusal("E_NOT_COMPARABLE", f"the two evals differ in {changed}", "name two of one cohort")
    rivals = [one.name for one in history.experiment.rivals]
    if rival is not None and rival not in rivals:
        raise Refusal("E_NOT_FOUND", f"{history.experiment.name} has no rival {rival!r}", nearest(rival, rivals))
    pairs = [
        (other, RunResult(after, result))
        for result in after.results
        if result.subject == TARGET and (other := _other_side(history, before, after, result.exam, rival))
    ]
    shown = [pair for pair in pairs if not history.is_blind(pair[1].result.exam)]
    if not shown:
        cause = "the exams that they share are blind until the claim" if pairs else "the two evals share no exam"
        raise Refusal("E_REFUSAL", cause, f"monte status {history.experiment.name}")
    first = shown[0][0].run.id
    diff = views.Diff(experiment=opened.name, before=first, after=after.id, rival=rival, exams=[], won=[], lost=[])
    columns = list(dict.fromkeys([*history.experiment.slices, *map(column_name, slices)]))
    for pair in shown:
        _add_exam(diff, opened, *pair, columns)
    sliced = {row["column"] for exam in diff["exams"] for row in exam["slices"]}
    if unknown := [column for column in map(column_name, slices) if column not in sliced]:
        exam = diff["exams"][0]["exam"]
        raise no_such_column(unknown[0], exam, sources.exam_tasks(opened.context, exam, "E_REFUSAL"))
    return diff


def _plan(run: Run) -> EvalPlan:
    if not isinstance(run.plan, EvalPlan) or not run.admissible:
        raise Refusal("E_REFUSAL", f"{run.name} is not an admissible eval", f"monte status {run.plan.experiment}")
    return run.plan


def _other_side(history: History, before: Run | None, after: Run, exam: str, rival: str | None) -> RunResult | None:
    subject = RIVAL + rival if rival else TARGET
    usual = history.other_side(after, exam, subject) if rival else history.other_side(after, exam)
    # A claim may have graded its baseline's answers again, and those are the grades that it is paired with.
    pinned = [planned.baseline for planned in _plan(after).exams if planned.name == exam]
    if usual and (before is None or before.id in pinned):
        return usual
    if rival and not before and not _plan(after).checkpoint:
        return history.first(_plan(after).cohort, None, exam, subject)
    result = (before or after).result(exam, subject) if before or rival else None
    return RunResult(before or after, result) if result else None


def _add_exam(
    diff: views.Diff, opened: OpenExperiment, before: RunResult, after: RunResult, columns: list[str]
) -> None:
    context, reader, exam = opened.context, opened.reader, after.result.exam
    delta, old, new = reader.compare(before, after), reader.scores(before), reader.scores(after)
    flipped = {task for task in new if new[task].reward != old[task].reward}
    was, now = (_first_answers(reader, side, flipped) for side in (before, after))
    by_label: dict[str, views.LabelTotals] = {}
    for task in sources.exam_tasks(context, exam, "E_REFUSAL"):
        label = task.answer or ""
        totals = by_label.setdefault(label, {"label": label, "tasks": 0, "won": 0, "lost": 0})
        totals["tasks"] += 1
        if task.id in flipped:
            side: Literal["won", "lost"] = "won" if new[task.id].reward > old[task.id].reward else "lost"
            totals[side] += 1
            flip = views.Flip(
                exam=exam, id=task.id, prompt=task.prompt, label=task.answer, before=was[task.id], after=now[task.id]
            )
            diff[side].append(flip)
    changed = [totals for _, totals in sorted(by_label.items()) if totals["won"] or totals["lost"]]
    details, experiment = opened.details, opened.experiment
    rival = next((one for one in experiment.rivals if one.subject == before.result.subject), None)
    figures = figures_view(details.breakdown(after), details.breakdown(before), experiment.repeats, rival)
    diff["exams"].append(
        {
            "exam": exam,
            "tasks": len(new),
            "metric": experiment.exam(exam).metric or "reward",
            "delta": delta_view(delta),
            "by_label": changed,
            **figures,
            "confusions": details.confusions(before, after) if figures["labels"] else [],
            "slices": details.slices(before, after, columns),
        }
    )


def _first_answers(reader: ResultReader, side: RunResult, tasks: set[str]) -> dict[str, views.GradedAnswer]:
    """Return each task's reward, with the text of its first repeat."""
    scores, lines = reader.scores(side), read_lines(reader.require(side))
    return {
        task: {"reward": scores[task].reward, "truncated": scores[task].truncated, "text": line["text"]}
        for line in lines
        if (task := line["id"]) in tasks and line["repeat"] == 0
    }
