"""The command line."""

import contextlib
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command(epilog="Example: monte report tickets --out tickets.html")
def report(
    experiment: Annotated[str, typer.Argument(metavar="EXP", help="The experiment.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="EXP-report.html by default.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")] = False,
) -> None:
    """Write the verdict, the curves, the flipped tasks and the caveats as one HTML file that works offline."""
    from monte_core import Workspace
    from monte_plugin_report.page import render
    from monte_plugin_report.record import Record
    from monte_plugin_report.wording import verdict

    with contextlib.redirect_stdout(sys.stderr):
        record = Record(Workspace(), experiment)
        page = render(record)
    path = (out or Path(f"{experiment}-report.html")).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(page)
    result = {"experiment": experiment, "path": str(path), "bytes": len(page), "verdict": verdict(record).sentence}
    opening = shlex.join(["open" if sys.platform == "darwin" else "xdg-open", str(path)])
    print(json.dumps(result) if as_json else f"{result['verdict']}\nwrote {path}\nnext: {opening}")
