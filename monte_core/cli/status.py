"""`status`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from monte_core.api import Json
from monte_core.cli._command import command
from monte_core.cli._describe import Row, marks, result_rows, reuse
from monte_core.cli._flags import experiment_names
from monte_core.cli._text import flips, interval, one_line, pairs, table
from monte_core.workspace import Workspace

app = typer.Typer()
_MOST_ROWS = 30


def status_lines(status: Json) -> Iterator[str]:
    yield f"{status['experiment']}  {status['model']}" + " [mock]" * status["mock"]
    if status["cohort"]:
        yield f"cohort: {pairs(status['cohort'])}"
    for other in status["other_cohorts"]:
        differing = {
            key: other.get(key) for key in other | status["cohort"] if status["cohort"].get(key) != other.get(key)
        }
        yield f"other cohort: {pairs(differing)}"
    yield from _section("baseline", [row for result in status["baseline"] for row in result_rows(result)])
    yield from _section("cycles", [row for cycle in status["cycles"] for row in _cycle_rows(cycle, status["selected"])])
    if status["selected"]:
        yield f"\nselected: {status['selected']}"
        yield f"  Best of {status['candidates']} on dev, so optimistic; only the test delta is the claim."
    yield from _claim_lines(status)
    yield from _section(
        "checkpoints",
        [_checkpoint_row(checkpoint) for checkpoint in status["checkpoints"][-_MOST_ROWS - 1 :]],
        len(status["checkpoints"]),
    )
    yield from _section("runs", [_run_row(run) for run in status["runs"][-_MOST_ROWS - 1 :]], len(status["runs"]))
    yield f"\nnext: {status['next']}"


def _section(title: str, rows: list[Row], total: int = 0) -> Iterator[str]:
    if rows:
        yield f"\n{title}:"
        if total > len(rows):
            yield f"  ({total - len(rows):,} earlier ones are in --json)"
        yield from table(rows, "  ")


def _cycle_rows(cycle: Json, selected: str | None) -> Iterator[Row]:
    notes = [
        flips(cycle["delta"]),
        *(f"guard {name}: {verdict or 'not scored'}" for name, verdict in cycle["guards"].items()),
    ]
    verdict = "strike" if cycle["strike"] else "improved"
    name = cycle["checkpoint"] + " *" * (cycle["checkpoint"] == selected)
    yield (
        f"step {cycle['step']}",
        name,
        f"{cycle['score']:.3f}",
        interval(cycle["delta"]),
        verdict,
        "; ".join(filter(None, notes)),
    )
    for rival, delta in cycle["rivals"].items():
        yield "", f"vs {rival}", "", interval(delta), "beats it" if delta["improved"] else "does not beat it"


def _claim_lines(status: Json) -> Iterator[str]:
    if claim := status["claim"]:
        unbeaten = f", but it does not beat {', '.join(claim['unbeaten'])}" if claim["unbeaten"] else ""
        verdict = f"improved{unbeaten}" if claim["verdict"] == "improved" else "honest null"
        yield f"\nclaim: {verdict}" + " (restarted once)" * claim["restarted"]
        yield from table([row for result in claim["results"] for row in result_rows(result)], "  ")
    elif status["ticket"]:
        yield f"\nclaim: begun on {status['ticket']['checkpoint']}, and blind until it finishes"
    else:
        yield "\nclaim: not spent"
    if status["other_claims"] or status["visible_uses"]:
        yield f"  {reuse(status)}"
    yield from (f"  promoted to {dest}" for dest in status["promotions"])


def _checkpoint_row(checkpoint: Json) -> Row:
    place = "lost" if checkpoint["lost"] else "here" if checkpoint["path"] else "elsewhere"
    notes = ["" if checkpoint["admissible"] else "[not evidence]", pairs(checkpoint["differs"]), checkpoint["label"]]
    return checkpoint["name"], f"from {checkpoint['parent'] or 'base'}", place, one_line("  ".join(filter(None, notes)))


def _run_row(run: Json) -> Row:
    name = run["alias"] or f"{run['kind']} at {run['step']}"
    retries = [result for result in run["results"] if run["admissible"] and not result["counts"]]
    notes = [
        f"retry, not counted: {result['exam']} {result['score']:.3f}"
        for result in retries
        if result["score"] is not None
    ]
    notes += [run["error"] and run["error"]["code"], run["box"] and f"on {run['box']}", run["label"]]
    return run["id"], name, run["status"] + marks(run), one_line("  ".join(filter(None, notes)))


def _overview_lines(overview: Json) -> Iterator[str]:
    rows: list[Row] = [("EXPERIMENT", "RUNS", "CYCLES", "CLAIM", "NEXT")]
    for one in overview["experiments"]:
        runs = f"{one['runs']}" + f" ({one['running']} running)" * bool(one["running"])
        claim = f"{one['claim']['verdict']} {interval(one['claim']['delta'])}" if one["claim"] else "-"
        rows.append((one["experiment"] + " [mock]" * one["mock"], runs, one["cycles"], claim, one["next"]))
    yield from (
        table(rows) if overview["experiments"] else ["no experiments yet; try monte demo, or monte quickstart FILE"]
    )


def _render(result: Json) -> Iterator[str]:
    return _overview_lines(result) if "experiments" in result else status_lines(result)


@command(app, render=_render, example="monte status tickets")
def status(
    workspace: Workspace,
    experiment: Annotated[
        str | None, typer.Argument(metavar="[EXP]", help="Without one, all of them.", autocompletion=experiment_names)
    ] = None,
) -> Json:
    """Show the baseline, each cycle, the selection, the claim and the next command."""
    return workspace.overview() if experiment is None else workspace.status(experiment)
