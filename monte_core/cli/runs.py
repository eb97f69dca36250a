"""Looking at runs: `show`, `logs`, `stop`, `diff` and `regrade`."""

import itertools
from collections.abc import Iterator
from typing import Annotated

import typer

from monte_core import views
from monte_core.api import Choice, Json
from monte_core.cli._command import Rendered, argument, command, no_lines, option
from monte_core.cli._console import Terminal
from monte_core.cli._describe import Row, became, plan_lines, run_lines
from monte_core.cli._figures import confusion_lines, figure_lines, result_details, slice_lines, usage_lines
from monte_core.cli._flags import Run, SliceFlag, Yes, assignments
from monte_core.cli._following import with_next
from monte_core.cli._text import METRICS, count, echo, flips, interval, next_line, one_line, pairs, short, table
from monte_core.cli._verdicts import THAN
from monte_core.workspace import Workspace

showing, logging, stopping, diffing, regrading = (typer.Typer() for _ in range(5))


def _show_lines(run: views.Run) -> Iterator[str]:
    yield from run_lines(run)
    yield f"\n{run['experiment']}/{short(run['id'])}  started {run['started']}"
    yield from plan_lines(run)
    for result in run["results"]:
        if lines := list(result_details(result, labels=None)):
            yield from (f"{result['exam']}:", *lines)
    yield from _rollout_lines(run.get("rollouts", []))
    yield from (f"warning: {warning}" for warning in run["warnings"])
    yield _after(run)


def _after(run: views.Run) -> str:
    """Suggest the closer look that a run calls for."""
    # Its alias may name several runs.
    name = f"{run['experiment']}/{'claim' if run['alias'] == 'claim' else short(run['id'])}"
    if run["status"] != "succeeded":
        return next_line("logs", name, *["--follow"] * (run["status"] == "running"))
    is_paired = run["admissible"] and any(one["delta"] and one["delta"]["won"] is not None for one in run["results"])
    return next_line("diff", name) if is_paired else next_line("status", run["experiment"])


def _rollout_lines(rollouts: list[views.TrainingRollout]) -> Iterator[str]:
    for (step, task), group in itertools.groupby(rollouts, lambda one: (one["after_step"], one["id"])):
        replies = list(group)
        rows = [(f"reward {one['reward']:g}", one_line(one["reply"])) for one in replies]
        yield f"rollouts of {one_line(task, 60)}, after step {step}:"
        yield from table([("prompt", one_line(replies[0]["prompt"])), *rows], "  ")


@command(showing, render=_show_lines, example="monte show tickets/eval@20")
def show(workspace: Workspace, run: Run) -> views.Run:
    """Show one run: its plan and its results."""
    return workspace.show(run)


@command(logging, render=no_lines, example="monte logs tickets/train@20 --follow")
def logs(
    workspace: Workspace,
    terminal: Terminal,
    run: Run,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
) -> Json:
    """Print a run's log."""
    parts = []
    for part in workspace.logs(run, follow=follow):
        parts.append(part)
        if not terminal.as_json:
            echo(part.replace("\r\n", "\n").replace("\r", "\n"), terminal.out, end="")
    return {"run": run, "log": "".join(parts)}


def _stopped_lines(run: views.Run) -> list[str]:
    state = "had succeeded, and nothing runs after it" if run["status"] == "succeeded" else became(run)
    return [f"{run['experiment']}/{short(run['id'])} {state}.", next_line("status", run["experiment"])]


@command(stopping, render=_stopped_lines, example="monte stop tickets/RUN")
def stop(workspace: Workspace, run: Run) -> views.Run:
    """Stop a run, or end what an abandoned one left running."""
    return workspace.stop(run)


def flip_lines(side: str, flip: views.Flip, names: tuple[str, str]) -> list[str]:
    rows = [("prompt", "", one_line(flip["prompt"])), ("reference", "", one_line(flip["label"] or ""))]
    for name, answer in zip(names, (flip["before"], flip["after"]), strict=True):
        text = one_line(answer["text"]) + (" [truncated]" if answer["truncated"] else "")
        rows.append((name, f"{answer['reward']:g}", text))
    return [f"\n{side} {flip['id']} ({flip['exam']})", *table(rows, "  ")]


def _diff_lines(diff: views.Diff) -> Iterator[str]:
    first, other = diff["exams"][0], f"the rival {diff['rival']}" if diff["rival"] else f"run {short(diff['before'])}"
    stands = f"run {short(diff['after'])} (after) is {THAN[first['delta']['direction']]} {other} (before)"
    won, lost = (sum(one["exam"] == first["exam"] for one in side) for side in (diff["won"], diff["lost"]))
    yield f"On {first['exam']}, {stands}: it won {won:,} and lost {lost:,} of {count(first['tasks'], 'task')}."
    for side in ("lost", "won"):
        for flip in diff[side]:
            yield from flip_lines(side, flip, ("before", "after"))
    for exam in diff["exams"]:
        delta, tasks = exam["delta"], count(exam["tasks"], "task")
        metric = "" if exam["metric"] == "reward" else f"{METRICS[exam['metric']]} "
        yield f"\n{exam['exam']}  {tasks}  {metric}{interval(delta)}  {delta['direction']}  {flips(delta)}"
        totals = [(one_line(row["label"], 40), row["tasks"], row["won"], row["lost"]) for row in exam["by_label"]]
        # Free-form answers occur about once each, and their totals would only list the flips again.
        repeated = exam["labels"] or sum(row["tasks"] for row in exam["by_label"]) >= 2 * len(totals)
        # Replies that are parsed, such as JSON, have parts to show instead.
        if totals and repeated and (exam["labels"] or exam["parsed"] is None):
            yield from table([("LABEL" if exam["labels"] else "REFERENCE", "TASKS", "WON", "LOST"), *totals], "  ")
        yield from figure_lines(exam, ("before", "after"))
        yield from confusion_lines(exam["confusions"])
        yield from slice_lines(exam["slices"], most=None)
        yield from usage_lines({"before": exam["baseline_usage"], "after": exam["usage"]})


@command(diffing, render=_diff_lines, example="monte diff tickets/eval@0 tickets/eval@20")
def diff(
    workspace: Workspace,
    first: Run,
    second: Annotated[str | None, argument("EXP/RUN", "Without it, the first against its baseline.")] = None,
    rival: Annotated[str | None, option("NAME", "Compare with this rival's answers.")] = None,
    slices: SliceFlag = None,
) -> views.Diff | Rendered[views.Diff]:
    """List the tasks won and lost between two evals, with both answers, then labels, parts and slices."""
    found = workspace.diff(first if second else None, second or first, rival=rival, slices=slices or ())
    return with_next(workspace, found["experiment"], found, _diff_lines)


def _change(one: views.Disagreement) -> str:
    return f"{one['stored']:g} -> {one['error'] or format(one['reward'], 'g')}"


def _disagreement_row(one: views.Disagreement) -> Row:
    return one["exam"], one["id"], _change(one), one_line(one["text"], 80)


def _trial_lines(report: views.Regrade) -> Iterator[str]:
    yield f"{count(len(report['disagreements']), 'disagreement')}; no record has changed, and this is no evidence\n"
    for one in report["disagreements"]:
        texts = {"prompt": one["prompt"], "reference": one["reference"] or "", "answer": one["text"]}
        yield f"{one_line(one['id'])} ({one['exam']})  {_change(one)}"
        yield from (*table(((title, one_line(text)) for title, text in texts.items()), "  "), "")
    for trial in report["trials"]:
        other = one_line(f"{trial['grader']['name']} {pairs(trial['grader']['options'])}")
        means = ((trial["stored_mean"], f"{trial['frozen']}, as frozen"), (trial["mean"], other))
        yield f"{trial['exam']}  mean reward of {count(trial['answers'], 'stored answer')}"
        yield from table((("none" if mean is None else f"{mean:.3f}", name) for mean, name in means), "  ")
        if trial["ungraded"]:
            yield f"  it failed on {count(trial['ungraded'], 'answer')}, and a failure is no reward"
        if trial["failed_tasks"]:
            yield f"  the run's own failures, on {count(trial['failed_tasks'], 'task')}, are in neither mean"
    yield from (f"{exam} is graded otherwise than dev, and was left out" for exam in report["left_out"])


def _regrade_lines(report: views.Regrade) -> Iterator[str]:
    if "trials" in report:
        yield from _trial_lines(report)
    else:
        differing = count(len(report["disagreements"]), "disagreement")
        yield f"{count(report['checked'], 'answer')} graded again, {differing}"
        yield from table(map(_disagreement_row, report["disagreements"]), "  ")
    yield from (f"{exam} is hidden until the claim, and was left out" for exam in report["blind"])
    yield next_line("status", report["experiment"])


@command(regrading, render=_regrade_lines, example="monte regrade tickets/eval@20 --grader grader.py")
def regrade(
    workspace: Workspace,
    run: Run,
    grader: Annotated[str | None, option("NAME|FILE.py", "Try this grader in place of the frozen one.")] = None,
    grader_set: Annotated[list[str] | None, option("K=V", "One of its options, or of the frozen one's.")] = None,
    yes: Yes = False,
) -> views.Regrade:
    """Run the frozen grader, or another, over a run's stored answers, and list where it disagrees."""
    other = Choice(name=grader, options=assignments(grader_set, "--grader-set"))
    return workspace.regrade(run, grader=other, yes=yes)
