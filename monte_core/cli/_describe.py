"""Plans and runs in words."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from monte_core.cli._text import count, dollars, duration, flips, interval, pairs, table

if TYPE_CHECKING:
    from monte_core import views

Row = Sequence[object]


def marks(run: views.RunSummary | views.EvalPlan | views.TrainPlan) -> str:
    return (" [mock]" if run["mock"] else "") + (" [not evidence]" if run["smoke"] else "")


def plan_lines(preview: views.Preview | views.Run) -> list[str]:
    plan = preview["plan"]
    if plan["kind"] == "loop":
        train = plan["train"]
        title = f"loop {plan['experiment']}: {count(plan['cycles'], 'cycle')}{marks(train)}"
        baseline = [("baseline", _exam(exam)) for exam in plan["baseline"]["exams"]] if plan["baseline"] else []
        rows = [*baseline, *_train_rows(train), *_serving_rows(plan, _all_destinations(plan))]
    elif plan["kind"] == "eval":
        title, rows = f"{'claim' if plan['claim'] else 'eval'} {plan['experiment']}{marks(plan)}", [*_eval_rows(plan)]
    else:
        title, rows = f"train {plan['experiment']}{marks(plan)}", [*_train_rows(plan)]
    return [f"plan: {title}", *table([*rows, ("config_hash", preview["config_hash"])], "  ")]


def _all_destinations(loop: views.LoopPlan) -> list[str]:
    return sorted({*loop["sends_tasks_to"], *(loop["baseline"]["sends_tasks_to"] if loop["baseline"] else ())})


def _exam(exam: views.PlannedExam) -> str:
    others = "".join(f", with {name.replace(':', ' ')}" for name in exam["subjects"][1:])
    return f"{exam['name']} ({exam['role']}, {count(exam['tasks'], 'task')}{others})  {pairs(exam['sampling'])}"


def _eval_rows(plan: views.EvalPlan) -> Iterator[Row]:
    yield "target", plan["checkpoint"] or f"the base model, {plan['model']}"
    yield from (("exam", _exam(exam)) for exam in plan["exams"])
    if plan["repeats"] > 1:
        yield "repeats", plan["repeats"]
    yield from _serving_rows(plan, plan["sends_tasks_to"])
    if plan["failures_as_wrong"]:
        yield "failures", "count as wrong"
    if claim := plan["claim"]:
        restart = "; this is its one restart" if claim["attempt"] > 1 else ""
        yield "claim", f"the one claim; after it, no more training{restart}"
        yield "reuse", reuse(claim)
    if plan["label"]:
        yield "label", plan["label"]


def reuse(counts: views.Status | views.PlannedClaim) -> str:
    claims, uses = count(counts["other_claims"], "other claim"), count(counts["visible_uses"], "visible use")
    return f"{claims} and {uses} share these sealed prompts"


def _serving_rows(plan: views.EvalPlan | views.LoopPlan, destinations: list[str]) -> Iterator[Row]:
    cohort = {key: value for key, value in plan["cohort"].items() if key != "serving"}
    yield "serving", f"{plan['serving']['name']}  {pairs(cohort)}"
    for url in destinations:
        yield "note", f"tasks will leave this machine, for {url}"


def _train_rows(plan: views.TrainPlan) -> Iterator[Row]:
    start = f"the base model, {plan['model']}"
    if plan["parent"]:
        start = f"{plan['parent']}, " + ("continued" if plan["resume"] else "as a new stage with a fresh optimizer")
    dropped = f"; {plan['dropped_rows']:,} dropped for overlap" if plan["dropped_rows"] else ""
    yield "from", start
    yield "steps", f"{plan['start_step']} to {plan['step']}"
    yield "source", f"{plan['source']} ({count(plan['rows'], 'row')}{dropped})"
    yield "recipe", f"{plan['algorithm']} by {plan['trainer']}  {pairs(plan['settings'])}"
    yield "launcher", f"{plan['launcher']['name']}  {pairs(plan['launcher']['options'])}".rstrip()
    for name, fact in plan["facts"].items():
        if isinstance(fact, dict):
            yield name, json.dumps(fact, indent=2).replace("\n", "\n    ")
        elif fact:
            yield "note", f"{name.replace('_', ' ')}: {fact}"
    if plan["label"]:
        yield "label", plan["label"]


def run_lines(run: views.Run) -> list[str]:
    name = run["alias"] or run["kind"]
    took = f" in {duration(run['seconds'])}" if run["seconds"] is not None else ""
    rows: list[Row] = [row for result in run["results"] for row in result_rows(result)]
    if run["kind"] == "train" and run["checkpoint"]:
        rows.append(("checkpoint", run["checkpoint"]))
    lines = [f"{name} {run['status']}{took}{marks(run)}", *table(rows, "  ")]
    if run["alias"] == "claim" and (delta := run["results"][0]["delta"]):
        lines.append(f"  verdict: {'improved' if delta['improved'] else 'honest null'}")
    if run["estimated_seconds"] is not None:
        lines.append(f"  estimate: the full run would take about {duration(run['estimated_seconds'])}")
    if run["error"]:
        lines.append(f"  {run['error']['code']}: {run['error']['cause']}")
    return lines


def result_rows(result: views.ExamResult) -> Iterator[Row]:
    delta = result["delta"]
    health = [count(result["tasks"], "task")]
    health += [f"{result[key]:,} {key}" for key in ("truncated", "failed") if result[key] or result["score"] is None]
    compared = []
    if delta:
        verdict = (
            f"guard: {result['guard']}" if result["guard"] else "improved" if delta["improved"] else "not improved"
        )
        retry = "" if result["counts"] else " (a retry: it does not count)"
        compared = [interval(delta, -(result["margin"] or 0)), verdict + retry, flips(delta)]
    yield result["exam"], result["role"], _score(result["score"]), *(compared or [", ".join(health)])
    for name, rival in result["rival_scores"].items():
        if name not in result["rivals"]:
            yield "", f"rival {name}", _score(rival)
    for name, against in result["rivals"].items():
        yield *rival_row(name, against), flips(against)


def _score(score: float | None) -> str:
    return "blind" if score is None else f"{score:.3f}"


def rival_row(name: str, delta: views.Delta) -> Row:
    return "", f"vs {name}", "", interval(delta), "beats it" if delta["improved"] else "does not beat it"


def box_row(box: views.Box) -> Row:
    return box["name"], box["state"], box["type"] or box["provider"], dollars(box["price"]), dollars(box["spend"])
