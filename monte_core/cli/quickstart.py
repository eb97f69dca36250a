"""`quickstart`."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated, cast

import typer

from monte_core import views
from monte_core.cli._command import argument, command, option
from monte_core.cli._flags import (
    After,
    ChatTemplate,
    ComparisonFlags,
    GraderFlags,
    MeasureFlags,
    RevealSealed,
    RowFlags,
    ServingFlags,
)
from monte_core.cli._text import count, suggested, table
from monte_core.cli.experiment import PURPOSES, frozen_lines
from monte_core.cli.sources import reading_lines
from monte_core.workspace import Workspace

app = typer.Typer()


def _lines(started: views.Quickstart) -> Iterator[str]:
    split, dev, _, train, _ = (step["result"] for step in started["steps"])
    parts, purposes = cast(Mapping[str, views.SplitPart], split), {"train": "what the model learns from", **PURPOSES}
    yield f"The experiment {started['name']} is ready to train, with your file split in three."
    yield from table(((part, count(parts[part]["rows"], "row"), purpose) for part, purpose in purposes.items()), "  ")
    if choices := started["choices"]:
        yield "\nchosen from the file; give a flag to change it:"
        yield from table(((f"{one['flag']} {shlex.quote(one['value'])}", one["why"]) for one in choices), "  ")
    for part, source in (("train", train), ("dev", dev)):
        yield f"\nhow {part} was read:"
        yield from (f"  {line}".rstrip() for line in reading_lines(cast(views.Source, source)))
    yield "\nthe commands that this stands for:"
    yield from (one["command"] if one["command"].startswith("#") else f"$ {one['command']}" for one in started["steps"])
    yield from ("\nwhat is frozen:", *frozen_lines(started), "", suggested(started["next"]))


@command(
    app,
    render=_lines,
    example="monte quickstart tickets.csv --name tickets --model HuggingFaceTB/SmolLM2-135M-Instruct --auto",
)
def quickstart(
    workspace: Workspace,
    file: Annotated[str, argument("FILE", "CSV, TSV, JSON, JSONL, Parquet or xlsx.")],
    *,
    name: Annotated[str, option("NAME", "Lowercase letters, digits and -.", "--name")],
    model: Annotated[str, option("REPO[@REV]|FOLDER", "The base model.")],
    after: After = None,
    chat_template: ChatTemplate = None,
    auto: Annotated[
        bool, typer.Option("--auto", help="Work out the columns, the grader and the token limit from the file.")
    ] = False,
    dev: Annotated[int | None, option("N", "Rows for the visible exam; 15%, up to 200, by default.", min=1)] = None,
    test: Annotated[int | None, option("N", "Rows for the sealed exam; 25%, up to 400, by default.", min=1)] = None,
    no_fair: Annotated[bool, typer.Option("--no-fair", help="Leave out the fair rivals.")] = False,
    no_general: Annotated[
        bool, typer.Option("--no-general", help="Leave out the exam of general knowledge, which shows forgetting.")
    ] = False,
    reveal_sealed: RevealSealed = False,
    comparison: ComparisonFlags,
    grader: GraderFlags,
    rows: RowFlags,
    measure: MeasureFlags,
    serving: ServingFlags,
) -> views.Quickstart:
    """Split one file, add NAME-dev, NAME-test and NAME-train, and init the experiment NAME."""
    return workspace.quickstart(
        file,
        name=name,
        model=model,
        dev=dev,
        test=test,
        grader=grader,
        rows=rows,
        measure=measure,
        serving=serving,
        auto=auto,
        chat_template=chat_template,
        fair=not no_fair,
        general=not no_general,
        reveal_sealed=reveal_sealed,
        after=after,
        **comparison,
    )
