"""`export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from monte_core.api import Json, Refusal
from monte_core.cli._command import Rendered, argument, command, no_lines, option
from monte_core.cli._completion import experiment_names
from monte_core.cli._console import Terminal
from monte_core.cli._text import written_lines
from monte_core.ledger.files import staged_file
from monte_core.tables.writing import write_rows
from monte_core.workspace import Workspace

app = typer.Typer()


@command(app, render=no_lines, example="monte export tickets --table tasks --out answers.csv")
def export(
    workspace: Workspace,
    terminal: Terminal,
    name: Annotated[str, argument("EXP[/RUN]", "The experiment, or one run of it.", autocompletion=experiment_names)],
    table: Annotated[
        Literal["runs", "tasks", "metrics"],
        typer.Option(help="Runs with their scores, every answer with its reward, or training metrics."),
    ] = "runs",
    form: Annotated[
        Literal["csv", "jsonl"] | None, typer.Option("--format", help="csv, unless --out ends in .jsonl.")
    ] = None,
    out: Annotated[Path | None, option("FILE", "Without it, stdout.")] = None,
) -> list[Json] | Rendered[Json] | None:
    """Write runs, per-task results or training metrics as CSV or JSONL."""
    rows = workspace.export(name, table)
    if out is None:
        if terminal.as_json:
            return list(rows)
        write_rows(rows, form or "csv", terminal.out)
        return None
    if out.exists() and not out.is_file():
        raise Refusal("E_REFUSAL", f"{out} is not a plain file", "name a file with --out, or drop it to use stdout")
    form = form or ("jsonl" if out.suffix.lower() == ".jsonl" else "csv")
    with staged_file(out.resolve()) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        written = write_rows(rows, form, file)
    result = {"path": str(out.absolute()), "table": table, "format": form, "rows": written}
    return Rendered(result, lambda _: written_lines(written, str(out.absolute())))
