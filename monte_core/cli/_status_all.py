"""`status --all`: an experiment's baseline, cycles, claim, checkpoints and runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from monte_core.cli._chart import dev_curve, no_gain
from monte_core.cli._describe import Row, marks, result_rows, reuse, rival_row
from monte_core.cli._figures import result_details
from monte_core.cli._status_brief import headline, optimism
from monte_core.cli._text import count, flips, interval, one_line, pairs, short, suggested, table
from monte_core.cli._verdicts import verdict_of
from monte_core.results.status import LISTED, unlisted

if TYPE_CHECKING:
    from monte_core import views

T = TypeVar("T")
_CHARTED = 12
_WEAKEST = 3
_STANDINGS = {"halved": "not in the best third", "guard": "failed a guard"}


def all_status_lines(status: "views.Status") -> Iterator[str]:
    yield from (headline(status), *status["advice"])
    if status["general"] and status["general"]["warning"]:
        yield f"warning: {status['general']['warning']}"
    yield from (f"warning: {warning}" for warning in status["warnings"])
    yield f"\nbase model: {status['model']}"
    if cohort := status["cohort"] or {}:
        yield f"cohort (the setup within which scores are compared): {pairs(cohort)}"
    for other in status["other_cohorts"]:
        differing = {key: other.get(key) for key in other | cohort if cohort.get(key) != other.get(key)}
        yield f"other cohort: {pairs(differing)}"
    cycles, selected = status["cycles"], status["selected"]
    earlier = unlisted(status)
    yield from _section("baseline", status["baseline"], lambda result: result_rows(result, "base model"))
    yield from _section("cycles", cycles, lambda cycle: _cycle_rows(cycle, selected), earlier["cycles"])
    yield from dev_curve(status, _CHARTED)
    for sweep in status["sweeps"]:
        yield from _sweep_lines(sweep)
    if selected:
        yield f"\nselected: {short(selected)}"
        yield from (f"  {line}" for line in optimism(status))
    yield from _claim_lines(status)
    yield from _detail_lines(status)
    yield from _section("checkpoints", status["checkpoints"], _checkpoint_rows, earlier["checkpoints"])
    yield from _section("runs", status["runs"], _run_rows, earlier["runs"])
    yield from ("", suggested(status["next"]))


def _section(title: str, items: Sequence[T], rows_of: Callable[[T], Iterable[Row]], earlier: int = 0) -> Iterator[str]:
    if items:
        yield f"\n{title}:"
        if (total := len(items) + earlier) > LISTED:
            yield f"  ({total - LISTED:,} earlier ones are in --json)"
        yield from table((row for item in items[-LISTED:] for row in rows_of(item)), "  ")


def _cycle_rows(cycle: "views.Cycle", selected: str | None) -> Iterator[Row]:
    notes = [
        flips(cycle["delta"]),
        *(f"guard {name}: {verdict or 'not scored'}" for name, verdict in cycle["guards"].items()),
    ]
    name, verdict = short(cycle["checkpoint"]), f"strike: {no_gain(cycle)}" if cycle["strike"] else "improved"
    if cycle["checkpoint"] == selected:
        name, verdict = f"{name} *", f"best so far, but {no_gain(cycle)}" if cycle["strike"] else verdict
    noted = "; ".join(filter(None, notes))
    yield f"step {cycle['step']}", name, f"{cycle['score']:.3f}", interval(cycle["delta"]), verdict, noted
    if best := cycle["strongest"]:
        row = rival_row(best["name"], best["score"], best["delta"], cycle["unanswered_by"])
        yield *row, "the strongest rival" * (len(cycle["rivals"]) > 1)
    if general := cycle["general"]:
        fell = "has forgotten" if general["warning"] else ""
        yield "", "general knowledge", f"{general['score']:.3f}", interval(general["delta"]), fell


def _sweep_lines(sweep: "views.Sweep") -> Iterator[str]:
    """List the trials, those that got furthest first."""
    trials = sorted(sweep["trials"], key=lambda one: (not one["selected"], -one["cycles"], -(one["score"] or 0)))
    left = "" if sweep["finished"] else f", with at most {count(sweep['chunks_left'], 'chunk')} left"
    yield f"\nsweep of {count(len(trials), 'trial')} to cycle {sweep['cycles']}{left}:"
    header = ("TRIAL", "SETTINGS", "CYCLES", "DEV", "DELTA", "")
    yield from table([header, *map(_trial_row, trials[:LISTED])], "  ")
    if len(trials) > LISTED:
        yield f"  ({len(trials) - LISTED:,} more are in --json)"


def _trial_row(trial: "views.Trial") -> Row:
    scores = (f"{trial['score']:.3f}", interval(trial["delta"])) if trial["delta"] else ("-", "-")
    cause = f": {trial['error']['cause']}" if trial["error"] else ""
    standing = _STANDINGS.get(trial["state"], trial["state"]) + cause
    name = f"{trial['number']}{' *' * trial['selected']}"
    return name, one_line(pairs(trial["settings"]), 120), trial["cycles"], *scores, one_line(standing)


def _claim_lines(status: "views.Status") -> Iterator[str]:
    if claim := status["claim"]:
        yield f"\nclaim: {verdict_of(claim)}" + (" (restarted once)" if claim["restarted"] else "")
        yield from table([row for result in claim["results"] for row in result_rows(result, "model")], "  ")
    elif status["ticket"]:
        yield f"\nclaim: begun on {short(status['ticket']['checkpoint'])}, and hidden until it finishes"
    else:
        yield "\nclaim: not spent"
    if reused := reuse(status):
        yield f"  {reused}"
    yield from (f"  promoted to {dest}" for dest in status["promotions"])


def _detail_lines(status: "views.Status") -> Iterator[str]:
    """Break down the result that matters most: the claim's, or else the selected checkpoint's or the baseline's."""
    on_dev = [cycle for cycle in status["cycles"] if cycle["checkpoint"] == status["selected"]] or status["cycles"][-1:]
    run = status["claim"] or next(iter(on_dev or status["baseline"]), None)
    if run is None:
        return
    shown = next(one for one in status["runs"] if one["id"] == run["run"])
    if lines := list(result_details(result := shown["results"][0], labels=_WEAKEST)):
        yield f"\n{result['exam']} at step {shown['step']}, in run {short(shown['id'])}:"
        yield from lines


def _checkpoint_rows(checkpoint: "views.Checkpoint") -> Iterator[Row]:
    place = "deleted" if checkpoint["lost"] else "here" if checkpoint["path"] else "elsewhere"
    notes = ["" if checkpoint["admissible"] else "[not evidence]", pairs(checkpoint["differs"]), checkpoint["label"]]
    parent = short(checkpoint["parent"] or "base")
    yield short(checkpoint["name"]), f"from {parent}", place, one_line("  ".join(filter(None, notes)))


def _run_rows(run: "views.RunSummary") -> Iterator[Row]:
    name = run["alias"] or f"{run['kind']} at {run['step']}"
    retries = [result for result in run["results"] if run["admissible"] and not result["counts"]]
    notes: list[str | None] = [
        f"retry, not counted: {result['exam']} {result['score']:.3f}"
        for result in retries
        if result["score"] is not None
    ]
    notes += [run["error"]["code"] if run["error"] else None, run["box"] and f"on {run['box']}", run["label"]]
    yield short(run["id"]), name, run["status"] + marks(run), one_line("  ".join(filter(None, notes)))
