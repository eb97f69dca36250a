"""Looking at runs: `show`, `logs`, `stop`, `diff` and `regrade`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from monte_core import views
from monte_core.api import Json
from monte_core.cli._command import argument, command, no_lines, option
from monte_core.cli._console import Terminal
from monte_core.cli._describe import Row, plan_lines, run_lines
from monte_core.cli._figures import confusion_lines, figure_lines, result_details, slice_lines, usage_lines
from monte_core.cli._flags import Run, SliceFlag
from monte_core.cli._text import METRICS, count, echo, flips, interval, one_line, table
from monte_core.workspace import Workspace

showing, logging, stopping, diffing, regrading = (typer.Typer() for _ in range(5))


def _show_lines(run: views.Run) -> Iterator[str]:
    yield f"{run['experiment']}/{run['id']}  started {run['started']}"
    yield from plan_lines(run)
    yield from run_lines(run)
    for result in run["results"]:
        if lines := list(result_details(result, labels=None)):
            yield from (f"{result['exam']}:", *lines)
    yield from (f"warning: {warning}" for warning in run["warnings"])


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
    name = f"{run['experiment']}/{run['id']}"
    return [
        f"{name} had succeeded, and nothing runs after it"
        if run["status"] == "succeeded"
        else f"{name} is {run['status']}"
    ]


@command(stopping, render=_stopped_lines, example="monte stop tickets/RUN")
def stop(workspace: Workspace, run: Run) -> views.Run:
    """Stop a run, or end what an abandoned one left running."""
    return workspace.stop(run)


def flip_lines(side: str, flip: views.Flip, names: tuple[str, str]) -> list[str]:
    rows = [("prompt", "", one_line(flip["prompt"])), ("label", "", one_line(flip["label"] or ""))]
    for name, answer in zip(names, (flip["before"], flip["after"]), strict=True):
        text = one_line(answer["text"]) + (" [truncated]" if answer["truncated"] else "")
        rows.append((name, f"{answer['reward']:g}", text))
    return [f"\n{side} {flip['id']} ({flip['exam']})", *table(rows, "  ")]


def _diff_lines(diff: views.Diff) -> Iterator[str]:
    yield f"{diff['after']} against " + (f"the rival {diff['rival']}" if diff["rival"] else diff["before"])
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
        yield from table([("LABEL", "TASKS", "WON", "LOST"), *totals] if totals and repeated else [], "  ")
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
) -> views.Diff:
    """List the tasks won and lost between two evals, with both answers, then labels, parts and slices."""
    return workspace.diff(first if second else None, second or first, rival=rival, slices=slices or ())


def _disagreement_row(one: views.Disagreement) -> Row:
    change = f"{one['stored']:g} -> {one['error'] or format(one['reward'], 'g')}"
    return one["exam"], one["id"], change, one_line(one["text"], 80)


def _regrade_lines(report: views.Regrade) -> Iterator[str]:
    yield f"{count(report['checked'], 'answer')} graded again, {count(len(report['disagreements']), 'disagreement')}"
    yield from table(map(_disagreement_row, report["disagreements"]), "  ")
    yield from (f"{exam} is blind, and was left out" for exam in report["blind"])


@command(regrading, render=_regrade_lines, example="monte regrade tickets/eval@20")
def regrade(workspace: Workspace, run: Run) -> views.Regrade:
    """Run the frozen grader over a run's stored answers, and list where it now disagrees."""
    return workspace.regrade(run)
