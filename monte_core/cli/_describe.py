"""Plans and runs in words."""

import json
from collections.abc import Iterator, Sequence

from monte_core.api import Json
from monte_core.cli._text import count, duration, flips, interval, pairs, table

Row = Sequence[object]


def marks(run: Json) -> str:
    return (" [mock]" if run["mock"] else "") + (" [not evidence]" if run["smoke"] else "")


def plan_lines(preview: Json) -> list[str]:
    plan = preview["plan"]
    if plan["kind"] == "loop":
        train = plan["train"]
        title = f"loop {plan['experiment']}: {count(plan['cycles'], 'cycle')}{marks(train)}"
        baseline = [("baseline", _exam(exam)) for exam in plan["baseline"]["exams"]] if plan["baseline"] else []
        rows = [*baseline, *_train_rows(train), *_serving_rows({**plan, "sends_tasks_to": _all_destinations(plan)})]
    else:
        title = f"{'claim' if plan.get('claim') else plan['kind']} {plan['experiment']}{marks(plan)}"
        rows = list(_eval_rows(plan) if plan["kind"] == "eval" else _train_rows(plan))
    return [f"plan: {title}", *table([*rows, ("config_hash", preview["config_hash"])], "  ")]


def _all_destinations(loop: Json) -> list[str]:
    return sorted({*loop["sends_tasks_to"], *(loop["baseline"]["sends_tasks_to"] if loop["baseline"] else ())})


def _exam(exam: Json) -> str:
    others = "".join(f", with {name.replace(':', ' ')}" for name in exam["subjects"][1:])
    return f"{exam['name']} ({exam['role']}, {count(exam['tasks'], 'task')}{others})  {pairs(exam['sampling'])}"


def _eval_rows(plan: Json) -> Iterator[Row]:
    yield "target", plan["checkpoint"] or f"the base model, {plan['model']}"
    yield from (("exam", _exam(exam)) for exam in plan["exams"])
    if plan["repeats"] > 1:
        yield "repeats", plan["repeats"]
    yield from _serving_rows(plan)
    if plan["failures_as_wrong"]:
        yield "failures", "count as wrong"
    if claim := plan["claim"]:
        yield (
            "claim",
            "the one claim; after it, no more training" + "; this is its one restart" * (claim["attempt"] > 1),
        )
        yield "reuse", reuse(claim)
    if plan["label"]:
        yield "label", plan["label"]


def reuse(counts: Json) -> str:
    claims, uses = count(counts["other_claims"], "other claim"), count(counts["visible_uses"], "visible use")
    return f"{claims} and {uses} share these sealed prompts"


def _serving_rows(plan: Json) -> Iterator[Row]:
    cohort = {key: value for key, value in plan["cohort"].items() if key != "serving"}
    yield "serving", f"{plan['serving']['name']}  {pairs(cohort)}"
    for url in plan["sends_tasks_to"]:
        yield "note", f"tasks will leave this machine, for {url}"


def _train_rows(plan: Json) -> Iterator[Row]:
    start = f"the base model, {plan['model']}"
    if plan["parent"]:
        start = f"{plan['parent']}, " + ("continued" if plan["resume"] else "as a new stage with a fresh optimizer")
    dropped = f"; {plan['dropped_rows']:,} dropped for overlap" if plan["dropped_rows"] else ""
    yield "from", start
    yield "steps", f"{plan['start_step']} to {plan['step']}"
    yield "source", f"{plan['source']} ({count(plan['rows'], 'row')}{dropped})"
    yield "recipe", f"{plan['algorithm']} by {plan['trainer']}  {pairs(plan['settings'])}"
    if plan["launcher"] != {"name": "process", "options": {}}:
        yield "launcher", f"{plan['launcher']['name']}  {pairs(plan['launcher']['options'])}"
    for name, fact in plan["facts"].items():
        if isinstance(fact, dict):
            yield name, json.dumps(fact, indent=2).replace("\n", "\n    ")
        elif fact:
            yield "note", f"{name.replace('_', ' ')}: {fact}"
    if plan["label"]:
        yield "label", plan["label"]


def run_lines(run: Json) -> list[str]:
    name = run["alias"] or run["kind"]
    took = f" in {duration(run['seconds'])}" if run["seconds"] is not None else ""
    rows: list[Row] = [row for result in run["results"] for row in result_rows(result)]
    if run["kind"] == "train" and run["checkpoint"]:
        rows.append(("checkpoint", run["checkpoint"]))
    lines = [f"{name} {run['status']}{took}{marks(run)}", *table(rows, "  ")]
    if run["alias"] == "claim":
        improved = run["results"][0]["delta"]["improved"]
        lines.append(f"  verdict: {'improved' if improved else 'honest null'}")
    if run["estimated_seconds"] is not None:
        lines.append(f"  estimate: the full run would take about {duration(run['estimated_seconds'])}")
    if run["error"]:
        lines.append(f"  {run['error']['code']}: {run['error']['cause']}")
    return lines


def result_rows(result: Json) -> Iterator[Row]:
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
    score = "blind" if result["score"] is None else f"{result['score']:.3f}"
    yield result["exam"], result["role"], score, *(compared or [", ".join(health)])
    for name, score in result["rival_scores"].items():
        if name not in result["rivals"]:
            yield "", f"rival {name}", "blind" if score is None else f"{score:.3f}"
    for name, against in result["rivals"].items():
        yield (
            "",
            f"vs {name}",
            "",
            interval(against),
            "beats it" if against["improved"] else "does not beat it",
            flips(against),
        )
