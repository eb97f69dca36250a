"""An experiment as flat tables. An exam that is blind gives no score and no task."""

import math
from collections.abc import Iterable, Iterator, Mapping

from monte_core.api import Json
from monte_core.catalog import sources
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Run, Scored
from monte_core.evidence.naming import alias
from monte_core.evidence.records import BASE, TARGET, EvalPlan
from monte_core.ledger.manifests import Ref
from monte_core.ledger.records import as_json
from monte_core.runs.pairing import Pairing
from monte_core.runs.sheets import read_lines
from monte_core.runs.training import METRICS, parse_metrics
from monte_core.runs.views import run_view

_RUN = ("alias", "kind", "status", "admissible", "mock", "step", "checkpoint", "label", "started", "seconds", "box")
_RESULT = ("exam", "role", "counts", "tasks", "truncated", "failed", "score", "low", "high", "baseline_score", "guard")
_DELTA = ("p_value", "method", "improved", "won", "lost")
_TRAINING = ("algorithm", "trainer", "source", "rows", "dropped_rows", "parent", "resume", "start_step", "settings")


def run_rows(site: Site, history: History, runs: Iterable[Run], costs: Mapping[str, float]) -> Iterator[Json]:
    """One row for each exam of an eval, and one for any other run."""
    standing = Pairing(site, history).standing
    for run in runs:
        view, plan = run_view(standing, run, with_plan=False), as_json(run.plan)
        for result in view["results"] or [{}]:
            delta = result.get("delta") or {}
            row = {"run": run.id, **_pick(view, _RUN), "cost_usd": costs.get(run.id), **_pick(result, _RESULT)}
            row |= _interval("delta", delta) | _pick(delta, _DELTA)
            for rival in history.experiment.rivals:
                row[f"rival_{rival.name}_score"] = result.get("rival_scores", {}).get(rival.name)
                row |= _interval(f"rival_{rival.name}_delta", result.get("rivals", {}).get(rival.name, {}))
            yield row | _pick(plan, (*_TRAINING, "cohort")) | {"config_hash": view["config_hash"]}


def _pick(values: Json, keys: Iterable[str]) -> Json:
    return {key: values.get(key) for key in keys}


def _interval(name: str, delta: Json) -> Json:
    return {name: delta.get("value"), f"{name}_low": delta.get("low"), f"{name}_high": delta.get("high")}


def task_rows(site: Site, history: History, runs: Iterable[Run]) -> Iterator[Json]:
    """One row for each rollout."""
    pairing = Pairing(site, history)
    scored = [Scored(run, result) for run in runs for result in run.results]
    for exam in (exam.name for exam in history.experiment.exams):
        sheets = [one for one in scored if one.result.exam == exam]
        if not sheets:
            continue
        if history.is_blind(exam):
            site.console.warn(f"{exam} is blind until the claim, and is left out")
            continue
        tasks = {
            task.id: task for task in sources.frozen_tasks(site, sources.intact(site, Ref.exam(exam), "E_REFUSAL"))
        }
        for sheet in sheets:
            run, subject = sheet.run, sheet.result.subject
            assert isinstance(run.plan, EvalPlan)
            own = subject == TARGET
            shared = {
                **_identity(run),
                "exam": exam,
                "counts": history.counts(run, exam),
                "model": (run.plan.checkpoint or BASE) if own else subject,
            }
            for line in read_lines(pairing.require(sheet)):
                task = tasks[line["id"]]
                yield {
                    **shared,
                    **_pick(line, ("id", "repeat", "cluster", "reward", "truncated")),
                    "prompt": task.prompt,
                    "reference": task.answer,
                    "answer": line["text"],
                    **_pick(line, ("thinking", "tool_calls", "note", "failed")),
                }


def metric_rows(site: Site, history: History, runs: Iterable[Run]) -> Iterator[Json]:
    """One row for each number that a trainer reported. A value that is not finite is null."""
    pairing = Pairing(site, history)
    for run in runs:
        pinned = run.outcome and run.outcome.metrics
        path = pairing.fetch(run, METRICS, pinned) if pinned else site.ledger.run_folder(run) / METRICS
        if path is None:
            site.console.warn(f"the metrics of {run.name} are neither here nor in the Vault")
        elif path.exists():
            identity = _identity(run)
            for step, values in parse_metrics(path.read_bytes()):
                for name, value in values.items():
                    yield {**identity, "step": step, "metric": name, "value": value if math.isfinite(value) else None}


def _identity(run: Run) -> Json:
    return {"run": run.id, "alias": alias(run), "admissible": run.admissible, "step": run.plan.step}
