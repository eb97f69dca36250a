"""An experiment on one screen: the verdict, the dev curve, any warning and what to do next."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from monte_core.cli._chart import dev_curve
from monte_core.cli._describe import Row, became, marks, reuse
from monte_core.cli._text import METRICS, count, interval, one_line, short, suggested, table, with_short_ids
from monte_core.cli._verdicts import NULL, not_beaten, standing

if TYPE_CHECKING:
    from monte_core import views

_CHARTED = 6
_WIDEST = 80


def status_lines(status: views.Status) -> Iterator[str]:
    yield from _wrapped([headline(status), *_consequences(status), *status["advice"]])
    yield from _score_lines(status)
    yield from dev_curve(status, _CHARTED)
    if notes := [*_notes(status), *(f"warning: {text}" for text in _warnings(status))]:
        yield from ("", *_wrapped(notes))
    yield from ("", "Add --all to monte status for every cycle, checkpoint and run.", suggested(status["next"]))


def headline(status: views.Status) -> str:
    """Give the claim's conclusion, or say why there is none and how dev stands."""
    mock = "[mock] " * status["mock"]
    return mock + (status["claim"]["conclusion"] if status["claim"] else f"No verdict yet: {_so_far(status)}.")


def _so_far(status: views.Status) -> str:
    if ticket := status["ticket"]:
        return f"the claim has begun on {short(ticket['checkpoint'])}, and its scores stay hidden until it finishes"
    if run := _selected_run(status):
        return standing(run["results"][0], f"step {run['step']}")
    if status["selected"]:
        return f"dev selects {short(status['selected'])}"
    if status["candidates"]:
        return "every scored checkpoint has been deleted or has not passed every guard"
    return standing(status["baseline"][0], "the base model") if status["baseline"] else "the base model is not scored"


def _selected_run(status: views.Status) -> views.RunSummary | None:
    runs = {cycle["run"] for cycle in status["cycles"] if cycle["checkpoint"] == status["selected"]}
    return next((run for run in status["runs"] if run["id"] in runs), None)


def _consequences(status: views.Status) -> Iterator[str]:
    if not (claim := status["claim"]):
        return
    if claim["delta"]["method"] == "unpaired":
        yield "It cannot be confirmed here, because the claim's per-task files are missing."
    elif claim["delta"]["direction"] == "unclear":
        yield f"That is an honest null: {NULL}."
    elif claim["delta"]["improved"] and claim["unbeaten"]:
        yield f"It cannot be promoted, since it does not beat {', '.join(claim['unbeaten'])}."


def _score_lines(status: views.Status) -> Iterator[str]:
    """Set the selected checkpoint beside the base model, the strongest rival and any other that it does not beat."""
    claim, run = status["claim"], _selected_run(status)
    result = claim["results"][0] if claim else run["results"][0] if run else None
    if not result or not (delta := result["delta"]):
        return
    name = short(claim["checkpoint"] if claim else status["selected"] or "")
    rows: list[Row] = [
        ("", METRICS.get(result["metric"], "score"), "checkpoint's gain over it [95% interval]"),
        (f"checkpoint {name}", _number(result["score"]), ""),
        ("base model", _number(result["baseline_score"]), interval(delta)),
    ]
    best = [result["strongest"]["name"]] if result["strongest"] else []
    # The claim's conclusion, which is stored, calls a rival an alternative.
    kind = "alternative" if claim else "rival"
    for rival in dict.fromkeys([*best, *not_beaten(result)]):
        gain = "it mostly gave no answer" if rival in result["unanswered_by"] else interval(result["rivals"][rival])
        rows.append((f"{kind} {rival}", _number(result["rival_scores"][rival]), gain))
    yield ""
    yield f"{'the claim, ' * bool(claim)}on the {count(result['tasks'], 'task')} of {result['exam']}:"
    yield from table(rows, "  ")


def _number(score: float | None) -> str:
    return "" if score is None else f"{score:.3f}"


def optimism(status: views.Status) -> Iterator[str]:
    """Say, until the claim, why a dev score is not the result."""
    if status["selected"] and not status["ticket"]:
        picked = f"Best of {status['candidates']} on dev, so optimistic. " if status["candidates"] > 1 else ""
        yield f"{picked}The claim scores the selected checkpoint once on the sealed test, and that is the result."


def _notes(status: views.Status) -> Iterator[str]:
    yield from optimism(status)
    held = [one for one in status["cycles"][-_CHARTED:] if any(its != "pass" for its in one["guards"].values())]
    if names := ", ".join(short(one["checkpoint"]) for one in held):
        yield f"{names} cannot be selected without passing every guard."
    for sweep in status["sweeps"][-1:]:
        state = "has finished" if sweep["finished"] else f"has at most {count(sweep['chunks_left'], 'chunk')} left"
        yield f"A sweep of {count(len(sweep['trials']), 'trial')} {state}."
    if status["other_cohorts"]:
        yield "Scores from another serving setup are not comparable, and are left out."
    if smoke := [run for run in status["runs"] if run["smoke"]]:
        yield f"Smoke runs, such as {short(smoke[-1]['id'])} [not evidence], are left out."
    yield from _unfinished_runs(status["runs"])
    if status["claim"] and status["claim"]["restarted"]:
        yield "The claim was interrupted, and restarted once."
    yield from (f"Promoted to {dest}" for dest in status["promotions"][-1:])


def _unfinished_runs(runs: list[views.RunSummary]) -> Iterator[str]:
    for run in runs:
        if run["status"] == "running" or (run is runs[-1] and run["status"] != "succeeded"):
            why = f": {one_line(run['error']['cause'])}" if run["error"] and run["status"] == "failed" else "."
            yield f"The {run['kind']} run {short(run['id'])}{marks(run)}, at step {run['step']}, {became(run)}{why}"


def _warnings(status: views.Status) -> list[str]:
    """List the experiment's warnings, and those of the runs whose scores are shown."""
    claim, selected = status["claim"], _selected_run(status)
    shown = {claim["run"]} if claim else {*(one["run"] for one in status["baseline"]), selected and selected["id"]}
    found = [status["general"] and status["general"]["warning"], *status["warnings"], reuse(status)]
    found += [warning for run in status["runs"] if run["id"] in shown for warning in run["warnings"]]
    return list(dict.fromkeys(filter(None, found)))


def _wrapped(texts: Iterable[str]) -> Iterator[str]:
    """Break texts between words, but leave whole a command that ends one, so that it can be pasted."""
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    for text in texts:
        prose, colon, command = with_short_ids(text).partition(": monte ")
        yield from textwrap.wrap(prose + colon[:1], width, break_long_words=False, break_on_hyphens=False)
        yield from [f"  monte {command}"] if command else ()
