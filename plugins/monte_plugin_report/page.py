"""Filling in the template."""

import base64
import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files

import jinja2
from markupsafe import Markup

from monte_core.api import Json
from monte_plugin_report import charts, flips, matrix, wording
from monte_plugin_report.record import Record

_LEADING_METRICS = ("loss", "reward")
_MOST_METRICS = 12


def render(record: Record) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: flips.visible(value) if type(value) is str else value,
    )
    environment.filters |= {
        "limits": wording.limits,
        "score": "{:.3f}".format,
        "signed": "{:+.3f}".format,
        "grouped": "{:,}".format,
        "duration": _duration,
        "latency": _latency,
        "plain": lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
    }
    style, script = (
        (files(__package__) / "templates" / name).read_text("utf-8") for name in ("style.css", "search.js")
    )
    diffs = [diff for diff in record.diffs if isinstance(diff, dict)]
    lead = record.lead
    confused = next(
        (exam for diff in diffs for exam in diff["exams"] if lead and exam["exam"] == lead["exam"] and exam["labels"]),
        None,
    )
    page = environment.get_template("report.html").render(
        record=record,
        verdict=wording.verdict(record),
        caveats=list(wording.caveats(record)),
        dev=_dev(record),
        comparisons=_comparisons(record),
        training=list(_training(record)),
        flips=flips.embed(diffs),
        lead=lead,
        confused=confused,
        matrix=matrix.confusion_matrix(confused, record.measurement["repeats"]) if confused else None,
        metrics=wording.METRICS,
        flipped_exams=[exam for diff in diffs for exam in diff["exams"]],
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )
    return page.encode()


def _dev(record: Record) -> Json | None:
    baseline = record.baseline
    if baseline is None or baseline["score"] is None or not any(one.dev for one in record.checkpoints.values()):
        return None
    levels = {name: score - baseline["score"] for name, score in baseline["rival_scores"].items() if score is not None}
    return {
        "wide": charts.dev_chart(record, list(levels.values()), 1000, 320),
        "narrow": charts.dev_chart(record, list(levels.values()), 340, 280),
        "rivals": levels,
        "colours": charts.RIVAL_COLOURS,
    }


def _training(record: Record) -> Iterator[tuple[str, charts.Drawing]]:
    """Yield each training metric with its chart. One that never changed, such as a constant rate, is left out."""
    moving = [
        metric
        for metric, runs in record.curves.items()
        if metric in _LEADING_METRICS or len({value for curve in runs.values() for _, value in curve}) > 1
    ]
    moving.sort(key=lambda metric: metric not in _LEADING_METRICS)
    for number, metric in enumerate(moving[:_MOST_METRICS]):
        yield metric, charts.training_chart(record, metric, number)


def _comparisons(record: Record) -> list[Json]:
    """Each delta, with where its marks fall, in percent, on one scale that all of them share."""
    rows: list[Json] = []
    marks = []
    for result in record.results:
        for rival, delta in [(None, result["delta"]), *result["rivals"].items()]:
            assert delta, "only a result with a delta is shown"
            threshold = -(result["margin"] or 0) if rival is None else 0
            rows.append({"result": result, "rival": rival, "delta": delta, "threshold": threshold})
            marks.append({key: delta[key] for key in ("low", "value", "high")} | {"zero": 0, "threshold": threshold})
    ends = [value for mark in marks for value in mark.values() if value is not None] or [0]
    low, span = min(ends), max(ends) - min(ends) or 1
    for row, mark in zip(rows, marks, strict=True):
        row["at"] = {key: round(100 * (value - low) / span, 2) for key, value in mark.items() if value is not None}
    return rows


def _latency(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "under 1 ms"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60:,} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
