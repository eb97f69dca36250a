"""`ask`, `predict` and `compare`."""

import itertools
import json
import shutil
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, cast

import typer

from monte_core import views
from monte_core.api import GateNotMet
from monte_core.cli._command import Rendered, argument, command, no_lines, option
from monte_core.cli._completion import experiment_names
from monte_core.cli._console import Terminal
from monte_core.cli._flags import (
    CheckpointFlag,
    Concurrency,
    GraderFlags,
    MeasureFlags,
    MetricFlag,
    Promoted,
    RowFlags,
    ServingFlags,
    Yes,
)
from monte_core.cli._text import METRICS, count, echo, flips, interval, next_line, short, table, written_lines
from monte_core.cli._verdicts import THAN
from monte_core.cli.runs import flip_lines
from monte_core.tables.control_codes import inert
from monte_core.workspace import Workspace

asking, predicting, comparing = typer.Typer(), typer.Typer(), typer.Typer()
_GUTTER = " | "
_MOST_FLIPS = 10


def _column(reply: views.Reply, width: int) -> list[str]:
    parts = [f"[thinking] {reply['thinking']}" if reply["thinking"] else "", reply["text"]]
    parts += [f"[call] {json.dumps(call.get('function'), ensure_ascii=False)}" for call in reply["tool_calls"] or ()]
    text = "\n".join(filter(None, [*parts, "[cut off]" if reply["truncated"] else ""])) or "[blank]"
    lines = [wrapped for line in inert(text).split("\n") for wrapped in textwrap.wrap(line, width) or [""]]
    return [short(reply["model"]), "-" * width, *lines]


def _asked_lines(asked: views.Asked) -> Iterator[str]:
    replies = asked["replies"]
    width = max(32, (min(shutil.get_terminal_size().columns, 160) - len(_GUTTER)) // len(replies))
    for row in itertools.zip_longest(*(_column(reply, width) for reply in replies), fillvalue=""):
        yield _GUTTER.join(cell.ljust(width) for cell in row).rstrip()


def _prompts(terminal: Terminal) -> Iterator[str]:
    while True:
        if terminal.interactive:
            echo("> ", sys.stderr, end="")
        if not (line := sys.stdin.readline()):
            return
        yield line.strip()


@command(asking, render=_asked_lines, example='monte ask tickets "My card has not arrived"')
def ask(
    workspace: Workspace,
    terminal: Terminal,
    name: Annotated[str, argument("EXP|DIR", "An experiment, or a promoted folder.", autocompletion=experiment_names)],
    text: Annotated[str | None, argument("TEXT", "Without it, each line of the input is a prompt.")] = None,
    *,
    checkpoint: CheckpointFlag = None,
    serving: ServingFlags,
) -> views.Asked | Rendered[list[views.Asked]]:
    """Show the base model's and a checkpoint's replies side by side, asked as the exam asks. It is no evidence."""
    if text is not None:
        return workspace.ask(name, text, checkpoint=checkpoint, serving=serving)
    answered = []
    for asked in workspace.ask_each(name, _prompts(terminal), checkpoint=checkpoint, serving=serving):
        answered.append(asked)
        if not terminal.as_json:
            prompt = [] if terminal.interactive else [f"> {asked['prompt']}"]
            echo("\n".join([*prompt, *_asked_lines(asked), ""]), terminal.out)
    return Rendered(answered, no_lines)


def _predicted_lines(predicted: views.Predicted) -> list[str]:
    return written_lines(predicted["rows"], predicted["path"])


@command(predicting, render=_predicted_lines, example="monte predict tickets-model new.csv --out answers.csv")
def predict(
    workspace: Workspace,
    folder: Promoted,
    file: Annotated[str, argument("FILE", "The prompts, in any form that monte reads.")],
    *,
    out: Annotated[str, option("FILE", "A new .csv or .jsonl file.")],
    rows: RowFlags,
    concurrency: Concurrency = None,
    serving: ServingFlags,
) -> views.Predicted:
    """Answer a file of new prompts with a promoted model. After an interruption, the same command goes on."""
    return workspace.predict(folder, file, out=out, rows=rows, concurrency=concurrency, serving=serving)


def _comparison_lines(comparison: views.Comparison) -> Iterator[str]:
    delta, requirement, metric = comparison["delta"], comparison["requirement"], comparison["metric"]
    gate = f"; the requirement is {'met' if requirement['met'] else 'not met'}" if requirement else ""
    mock = "[mock] " * comparison["mock"]
    yield f"{mock}On {comparison['exam']}, B is {THAN[delta['direction']]} A ({delta['value']:+.3f}){gate}."
    for side in ("lost", "won"):
        for flip in comparison[side][:_MOST_FLIPS]:
            yield from flip_lines(side, flip, ("A", "B"))
        if more := len(comparison[side][_MOST_FLIPS:]):
            yield f"\nand {more:,} more {side}; --json lists them all"
    title = f"{comparison['exam']}  {count(comparison['tasks'], 'task')}  {METRICS.get(metric, '')}".rstrip()
    yield f"\n{title}{' [mock]' if comparison['mock'] else ''}"
    sides = (("A", comparison["a"]), ("B", comparison["b"]))
    yield from table(((name, f"{side['score']:.3f}", side["model"]) for name, side in sides), "  ")
    floor = -((requirement and requirement["margin"]) or 0)
    yield f"  delta of B over A  {interval(delta, floor)}  {delta['direction']}  {flips(delta)}"
    if requirement and requirement["met"]:
        yield f"  the requirement is met: {requirement['verdict']}"


@command(
    comparing, render=_comparison_lines, example="monte compare live new --exam checks.csv --require not-worse:0.02"
)
def compare(
    workspace: Workspace,
    terminal: Terminal,
    a: Annotated[str, argument("A", "A folder, REPO[@REV], or url=URL,model=NAME[,key_env=VARIABLE].")],
    b: Annotated[str, argument("B", "The model to judge against A, in the same forms.")],
    *,
    exam: Annotated[str, option("ENV|FILE", "The tasks.")],
    require: Annotated[str | None, option("better|not-worse:MARGIN", "Exit 19 unless B is shown to be so.")] = None,
    markdown: Annotated[str | None, option("FILE", "Also write the result for a pull request.")] = None,
    metric: MetricFlag = None,
    grader: GraderFlags,
    rows: RowFlags,
    measure: MeasureFlags,
    serving: ServingFlags,
    concurrency: Concurrency = None,
    yes: Yes = False,
) -> views.Comparison | Rendered[views.Comparison]:
    """Score two models on one exam, and print the paired delta of B over A. It needs no experiment."""
    try:
        comparison = workspace.compare(
            a,
            b,
            exam=exam,
            require=require,
            markdown=markdown,
            metric=metric,
            grader=grader,
            rows=rows,
            measure=measure,
            serving=serving,
            concurrency=concurrency,
            yes=yes,
        )
    except GateNotMet as gate:
        echo("\n".join(_comparison_lines(cast(views.Comparison, gate.comparison))), terminal.out)
        raise
    from monte_core.deploying.promoted import is_promoted

    following = next_line("ask", b) if is_promoted(Path(b)) else next_line("compare", "--help")
    return Rendered(comparison, lambda shown: [*_comparison_lines(shown), following])
