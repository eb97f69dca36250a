"""An experiment as flat tables. An exam that is blind gives no score and no task."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from monte_core import views
from monte_core.api import Json, Refusal, nearest
from monte_core.catalog import sources
from monte_core.evidence.history import Run, RunResult
from monte_core.evidence.naming import alias
from monte_core.evidence.records import BASE, TARGET
from monte_core.ledger.run_folder import RunFolder
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.result_files import parse_metrics
from monte_core.results.summaries import delta_columns

_TABLES = ("runs", "tasks", "metrics")
_RUN = ("alias", "kind", "status", "admissible", "mock", "step", "checkpoint", "label", "started", "seconds", "box")
_RESULT = ("exam", "role", "counts", "tasks", "truncated", "failed", "score", "low", "high", "baseline_score", "guard")
_DELTA = ("p_value", "method", "improved", "won", "lost")
_USAGE = ("prompt_tokens", "completion_tokens", "latency_median", "latency_p95", "concurrency")
_TRAINING = ("algorithm", "trainer", "source", "rows", "dropped_rows", "parent", "resume", "start_step", "settings")


def check_table(table: str) -> None:
    if table not in _TABLES:
        raise Refusal("E_REFUSAL", f"there is no table {table!r}", nearest(table, _TABLES))


def export_rows(opened: OpenExperiment, runs: Sequence[Run], table: str, costs: Mapping[str, float]) -> Iterator[Json]:
    """Return the rows of the table `runs`, `tasks` or `metrics`. `costs` holds US dollars by run."""
    if table == "runs":
        return _run_rows(opened, runs, costs)
    return _task_rows(opened, runs) if table == "tasks" else _metric_rows(opened, runs)


def _run_rows(opened: OpenExperiment, runs: Iterable[Run], costs: Mapping[str, float]) -> Iterator[Json]:
    """Yield one row for each exam of an eval, and one for any other run."""
    viewed = [(run, opened.view(run)) for run in runs]
    parts = sorted({name for _, view in viewed for result in view["results"] for name in result["parts"]})
    for run, view in viewed:
        for result in list[views.ExamResult | None](view["results"]) or [None]:
            delta = result["delta"] if result else None
            row = {"run": run.id, **_pick(view, _RUN), "cost_usd": costs.get(run.id), **_pick(result, _RESULT)}
            row |= delta_columns("delta", delta) | _pick(delta, _DELTA)
            for name, subject in ((rival.name, rival.subject) for rival in opened.experiment.rivals):
                # A checkpoint's row does not repeat the baseline's figure.
                scores = (
                    result["rival_scores"]
                    if result and (not run.checkpoint or run.result(result["exam"], subject))
                    else {}
                )
                row[f"rival_{name}_score"] = scores.get(name)
                row |= delta_columns(f"rival_{name}_delta", result["rivals"].get(name) if result else None)
            row |= _pick(view["plan"], (*_TRAINING, "cohort")) | {"config_hash": run.started.config_hash}
            # Last, so that no column moves.
            row |= _pick(delta, ["direction"])
            for name in (rival.name for rival in opened.experiment.rivals):
                against = result["rivals"].get(name) if result else None
                row[f"rival_{name}_direction"] = against["direction"] if against else None
            yield row | _figure_columns(result, parts, [rival.name for rival in opened.experiment.rivals])


def _figure_columns(result: views.ExamResult | None, parts: Sequence[str], rivals: Sequence[str]) -> Json:
    figures = _pick(result, views.ExamResult.__annotations__)
    columns = {"metric": figures["metric"]}
    for side in ("", "baseline_"):
        columns |= _prefixed(side, figures[f"{side}metrics"], views.Metrics.__annotations__)
        columns |= _prefixed(side, figures[f"{side}unlabelled"], views.Unlabelled.__annotations__)
        columns[f"{side}parsed"] = figures[f"{side}parsed"]
        columns |= _prefixed(f"{side}part_", figures[f"{side}parts"], parts)
    columns |= _pick(figures["usage"], _USAGE)
    for name in rivals:
        usage = (figures["rival_usage"] or {}).get(name)
        columns |= _prefixed(f"rival_{name}_", usage, (*_USAGE, "cost_per_1000_tasks"))
    return columns


def _prefixed(prefix: str, values: Mapping[str, object] | None, keys: Iterable[str]) -> Json:
    return {prefix + key: value for key, value in _pick(values, keys).items()}


def _pick(values: Mapping[str, object] | None, keys: Iterable[str]) -> Json:
    return {key: values.get(key) if values else None for key in keys}


def _task_rows(opened: OpenExperiment, runs: Iterable[Run]) -> Iterator[Json]:
    """Yield one row for each rollout."""
    context, history = opened.context, opened.history
    scored = [RunResult(run, result) for run in runs for result in run.results]
    for exam in (exam.name for exam in history.experiment.exams):
        sides = [one for one in scored if one.result.exam == exam]
        if not sides:
            continue
        if history.is_blind(exam):
            context.console.warn(f"{exam} is blind until the claim, and is left out")
            continue
        tasks = {task.id: task for task in sources.exam_tasks(context, exam, "E_REFUSAL")}
        for side in sides:
            run, subject = side.run, side.result.subject
            own = subject == TARGET
            shared = {
                **_identity(run),
                "exam": exam,
                "counts": history.counts(run, exam, subject),
                "model": (run.checkpoint or BASE) if own else subject,
            }
            for line in opened.details.lines(side):
                task = tasks[line["id"]]
                yield {
                    **shared,
                    **_pick(line, ("id", "repeat", "cluster", "reward", "truncated")),
                    "prompt": task.prompt,
                    "reference": task.answer,
                    "answer": line["text"],
                    **_pick(line, ("thinking", "tool_calls", "note", "failed")),
                    **_pick(line, ("named", "parts", "parsed", "prompt_tokens", "completion_tokens", "seconds")),
                }


def _metric_rows(opened: OpenExperiment, runs: Iterable[Run]) -> Iterator[Json]:
    """Yield one row for each number that a trainer reported. A value that is not finite is null."""
    context = opened.context
    for run in runs:
        pinned = run.outcome and run.outcome.metrics
        path = opened.reader.fetch(run, RunFolder.METRICS, pinned) if pinned else context.ledger.run_folder(run).metrics
        if path is None:
            context.console.warn(f"the metrics of {run.name} are neither here nor in the Vault")
        elif path.exists():
            identity = _identity(run)
            for step, values in parse_metrics(path.read_bytes()):
                for name, value in values.items():
                    yield {**identity, "step": step, "metric": name, "value": value if math.isfinite(value) else None}


def _identity(run: Run) -> Json:
    return {"run": run.id, "alias": alias(run), "admissible": run.admissible, "step": run.plan.step}
