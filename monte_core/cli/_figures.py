"""What lies behind a score, in words: labels, parts, slices, confusions and cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from monte_core.cli._text import METRICS, count, interval, one_line, table

if TYPE_CHECKING:
    from monte_core import views

_LISTED = 20


def figure_lines(figures: views.Figures, sides: Sequence[str], *, labels: int | None = None) -> Iterator[str]:
    """Yield a result's metrics, parts and labels. `sides` heads the other side's column, then its own.

    With `labels`, only that many of the weakest are listed.
    """
    rows = [(one_line(name, 40), _number(before), _number(now), note) for name, before, now, note in _measures(figures)]
    yield from table([("", *map(str.upper, sides), ""), *rows] if rows else [], "  ")
    weakest = sorted(figures["labels"], key=lambda row: row["f1"])
    if weakest[:labels]:
        header = ("LABEL", "TASKS", "PRECISION", "RECALL", "F1", "")
        yield from table([header, *map(_label_row, weakest[:labels])], "  ")
        if rest := len(weakest) - len(weakest[:labels]):
            yield f"  and {count(rest, 'label')} with an F1 at least as high"


def _measures(figures: views.Figures) -> Iterator[tuple[str, float | None, float | None, str]]:
    now, was = (cast(Mapping[str, float], one or {}) for one in (figures["metrics"], figures["baseline_metrics"]))
    yield from ((METRICS[name], was.get(name), value, "") for name, value in now.items())
    now, was = (cast(Mapping[str, int], one or {}) for one in (figures["unlabelled"], figures["baseline_unlabelled"]))
    for name in (name for name in now if now[name] or was.get(name)):
        yield f"replies with {name.replace('_', ' ')}", was.get(name), now[name], ""
    if figures["parsed"] is not None:
        yield "replies that parse", figures["baseline_parsed"], figures["parsed"], ""
    most = max(figures["part_answers"].values(), default=0)
    for name, mean in figures["parts"].items():
        answers = figures["part_answers"][name]
        yield (
            f"part {name}",
            figures["baseline_parts"].get(name),
            mean,
            f"in {count(answers, 'answer')}" * (answers < most),
        )


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def _label_row(row: views.LabelRow) -> Sequence[object]:
    pairs = [(row[f"baseline_{key}"], row[key]) for key in ("precision", "recall", "f1")]  # type: ignore[literal-required]
    rates = (f"{now:.2f}" if before is None else f"{before:.2f} -> {now:.2f}" for before, now in pairs)
    return one_line(row["label"], 40), row["support"], *rates, "too few to judge" * row["too_few"]


def slice_lines(slices: Sequence[views.Slice], *, most: int | None = _LISTED) -> Iterator[str]:
    for column in dict.fromkeys(row["column"] for row in slices):
        own = [row for row in slices if row["column"] == column]
        yield f"  by {column} (exploratory: slices decide nothing, and one of many will stand out by chance)"
        yield from table(map(_slice_row, own[:most]), "    ")
        if rest := len(own) - len(own[:most]):
            yield f"    and {count(rest, 'smaller slice')}"


def _slice_row(row: views.Slice) -> Sequence[object]:
    change = f"{row['baseline_score']:.3f} -> {row['score']:.3f}"
    return one_line(row["value"], 40) or "(blank)", count(row["tasks"], "task"), change, interval(row["delta"])


def confusion_lines(confusions: Sequence[views.Confusion]) -> list[str]:
    rows = [
        (
            one_line(one["label"], 40),
            one_line(one["named"] or f"({one['kind'].replace('_', ' ')})", 40),
            one["baseline_count"],
            one["count"],
        )
        for one in confusions[:10]
    ]
    return ["  commonest confusions", *table([("LABEL", "ANSWERED", "BEFORE", "AFTER"), *rows], "    ")] if rows else []


def usage_lines(usages: Mapping[str, views.AnswerUsage | None]) -> list[str]:
    known = {name: usage for name, usage in usages.items() if usage}
    priced = any(usage["cost_per_1000_tasks"] is not None for usage in known.values())
    header = ("", "TOKENS IN", "OUT", "MEDIAN", "P95", "AT ONCE", "PER 1,000 TASKS" * priced)
    return table([header, *(_usage_row(*pair) for pair in known.items())] if known else [], "  ")


def _usage_row(name: str, usage: views.AnswerUsage) -> Sequence[object]:
    tokens = (_number(usage[key]) or "-" for key in ("prompt_tokens", "completion_tokens"))
    times = (_seconds(usage[key]) for key in ("latency_median", "latency_p95"))
    cost = usage["cost_per_1000_tasks"]
    price = "" if cost is None else f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.2g}"
    return name, *tokens, *times, usage["concurrency"] or "varied", price


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def result_details(result: views.ExamResult, *, labels: int | None) -> Iterator[str]:
    """Yield all that lies behind one result's score."""
    own = "model" if result["delta"] else "base"
    yield from figure_lines(result, ("base" if result["delta"] else "", own), labels=labels)
    yield from slice_lines(result["slices"])
    yield from usage_lines(
        {own: result["usage"]}
        | ({"base": result["baseline_usage"]} if result["delta"] else {})
        | {f"rival {name}": usage for name, usage in result["rival_usage"].items()}
    )
