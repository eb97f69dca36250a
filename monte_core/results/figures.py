"""A result's breakdown as JSON, beside that of the other side."""

from collections.abc import Mapping
from statistics import fmean

from monte_core import views
from monte_core.evidence.label_metrics import FEWEST_TASKS
from monte_core.evidence.records import Breakdown, LabelCount, Rival


def figures_view(own: Breakdown, other: Breakdown, repeats: int, rival: Rival | None = None) -> views.Figures:
    """`other` is the base model's breakdown, or that of `rival`."""
    return {
        "metrics": _metrics(own.labels),
        "baseline_metrics": _metrics(other.labels),
        "labels": [_label_row(name, own.labels[name], other.labels.get(name), repeats) for name in sorted(own.labels)],
        "unlabelled": _unlabelled(own),
        "baseline_unlabelled": _unlabelled(other),
        "parts": {name: own.parts[name].mean for name in sorted(own.parts)},
        "baseline_parts": {name: other.parts[name].mean for name in sorted(other.parts)},
        "part_answers": {name: own.parts[name].answers for name in sorted(own.parts)},
        "parsed": own.parsed,
        "baseline_parsed": other.parsed,
        "usage": usage_view(own),
        "baseline_usage": usage_view(other, rival),
    }


def _unlabelled(breakdown: Breakdown) -> views.Unlabelled | None:
    return {"no_label": breakdown.no_label, "several_labels": breakdown.several_labels} if breakdown.labels else None


def _rates(count: LabelCount) -> tuple[float, float, float]:
    """Return precision, recall and F1. A label that is never named has a precision of 0."""
    return (
        count.right / (count.named or 1),
        count.right / count.support,
        2 * count.right / (count.support + count.named),
    )


def _metrics(labels: Mapping[str, LabelCount]) -> views.Metrics | None:
    if not (counts := labels.values()):
        return None
    _, recalls, f1s = zip(*map(_rates, counts), strict=True)
    accuracy = sum(count.right for count in counts) / sum(count.support for count in counts)
    return {"accuracy": accuracy, "macro_f1": fmean(f1s), "balanced_accuracy": fmean(recalls)}


def _label_row(label: str, own: LabelCount, other: LabelCount | None, repeats: int) -> views.LabelRow:
    now, was, tasks = _rates(own), _rates(other) if other else (None, None, None), own.support // repeats
    return {
        "label": label,
        "support": tasks,
        "too_few": tasks < FEWEST_TASKS,
        "precision": now[0],
        "recall": now[1],
        "f1": now[2],
        "baseline_precision": was[0],
        "baseline_recall": was[1],
        "baseline_f1": was[2],
    }


def usage_view(breakdown: Breakdown, rival: Rival | None = None) -> views.AnswerUsage | None:
    if not (spent := breakdown.spent):
        return None
    cost, prompt, completion = None, spent.prompt_tokens, spent.completion_tokens
    if rival and rival.input_price is not None and rival.output_price is not None and prompt and completion is not None:
        cost = (prompt * rival.input_price + completion * rival.output_price) / 1000 / spent.answers
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "latency_median": spent.latency_median,
        "latency_p95": spent.latency_p95,
        "concurrency": spent.concurrency,
        "cost_per_1000_tasks": cost,
    }
