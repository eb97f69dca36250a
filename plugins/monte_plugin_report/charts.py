"""Charts as static SVG. Their colours are the page's variables, so one drawing serves light, dark and print.

No text of a user or a model is drawn here: titles and legends are the template's.
"""

import contextlib
import io
import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from monte_plugin_report.record import Curve, Record

RIVAL_COLOURS = ("rival-1", "rival-2", "rival-3", "rival-4", "rival-5")
_VARIABLES = ("ink", "muted", "line", "card", "accent", "faint", "warn", *RIVAL_COLOURS)
# Matplotlib takes only real colours, so each variable is drawn as one that nothing else uses.
_COLOUR = {name: f"#fe00{number:02x}" for number, name in enumerate(_VARIABLES)}
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 12,
    "figure.constrained_layout.use": True,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "axes.labelcolor": _COLOUR["muted"],
    "grid.color": _COLOUR["line"],
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.labelcolor": _COLOUR["muted"] for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
}
_MOST_POINTS = 600
_CROWDED = 16
"""Pixels for each checkpoint, below which the marks are drawn smaller."""


class Drawing(NamedTuple):
    width: int
    height: int
    markup: Markup


def dev_chart(record: Record, rivals: Sequence[float], width: int, height: int) -> Drawing:
    """Draw each scored checkpoint's delta and interval, joined to its nearest scored ancestor."""
    deltas = {name: one.dev_delta for name, one in record.checkpoints.items() if one.dev_delta}
    at = _positions(record, {name: delta["value"] for name, delta in deltas.items()})
    scale = 1 if len(deltas) * _CROWDED < width else 0.5
    with _axes(f"dev-{width}", width, height) as axes:
        axes.axhline(0, color=_COLOUR["muted"], linewidth=1)
        for level, colour in zip(rivals, itertools.cycle(RIVAL_COLOURS)):
            axes.axhline(level, color=_COLOUR[colour], linewidth=1.5, dashes=(4, 3))
        for on_lineage, colour in ((False, _COLOUR["faint"]), (True, _COLOUR["accent"])):
            names = [name for name in deltas if (name in record.lineage) == on_lineage]
            joins = [(_nearest_scored(record, name, at), at[name]) for name in names]
            bars = [
                [(at[name][0], low), (at[name][0], high)]
                for name in names
                if (low := deltas[name]["low"]) is not None and (high := deltas[name]["high"]) is not None
            ]
            axes.add_collection(LineCollection(joins, colors=colour, linewidths=2 * scale))
            axes.add_collection(LineCollection(bars, colors=colour, linewidths=7 * scale**2, alpha=0.3))
            dots = [at[name] for name in names if not record.checkpoints[name].strike]
            _mark(axes, dots, "o", color=colour, markersize=9 * scale, markeredgewidth=0)
        strikes = [at[name] for name in deltas if record.checkpoints[name].strike]
        _mark(axes, strikes, "X", color=_COLOUR["warn"], markersize=11 * scale, markeredgewidth=0)
        _mark(axes, [(0, 0)], "o", color=_COLOUR["muted"], markersize=7, markeredgewidth=0)
        selected = [at[name] for name in deltas if name == record.status["selected"]]
        _mark(axes, selected, "o", color=_COLOUR["ink"], markersize=19, fillstyle="none", markeredgewidth=1.5)
        axes.margins(x=0.05, y=0.08)
        axes.yaxis.set_major_formatter(lambda value, _: f"{round(value, 10):+g}" if round(value, 10) else "0")
        return _drawing(axes, width, height)


def _positions(record: Record, values: dict[str, float]) -> dict[str, tuple[float, float]]:
    """Where to draw each checkpoint. Branches that end on one step stand side by side."""
    steps = {name: record.checkpoints[name].step for name in values}
    sharing, placed = Counter(steps.values()), Counter[int]()
    gap = min(max(sharing) / 60, min(sharing) / (2 * max(sharing.values())))
    at = {}
    for name, step in steps.items():
        at[name] = (step + gap * (placed[step] - (sharing[step] - 1) / 2), values[name])
        placed[step] += 1
    return at


def _nearest_scored(record: Record, name: str, at: dict[str, tuple[float, float]]) -> tuple[float, float]:
    ancestors = record.ancestry(record.checkpoints[name].parent)
    return next((at[one.name] for one in ancestors if one.name in at), (0, 0))


def _mark(axes: Axes, points: Sequence[tuple[float, float]], marker: str, **style: object) -> None:
    if points:
        axes.plot(*zip(*points, strict=True), marker=marker, linestyle="", **style)  # type: ignore[arg-type]


def training_chart(record: Record, metric: str, number: int) -> Drawing:
    """Draw a metric with one line for each run, which starts where the run that it continues ended."""
    runs, width, height = record.curves[metric], 250, 170
    window = math.ceil(sum(map(len, runs.values())) / _MOST_POINTS)
    lines = {run: _averaged(curve, window) for run, curve in runs.items()}
    on_lineage = {one.training["run"] for one in record.lineage.values()}
    with _axes(f"training-{number}", width, height) as axes:
        for run in sorted(lines, key=on_lineage.__contains__):
            row = record.runs.get(run)
            before = lines.get(row["parent"].partition("/")[0], []) if row and row["resume"] else []
            points = [*before[-1:], *lines[run]]
            colour = _COLOUR["accent" if run in on_lineage else "faint"]
            axes.plot(*zip(*points, strict=True), color=colour, linewidth=1.75, marker="." if len(points) == 1 else "")
        return _drawing(axes, width, height)


def _averaged(curve: Curve, window: int) -> list[tuple[float, float]]:
    parts = (zip(*curve[start : start + window], strict=True) for start in range(0, len(curve), window))
    return [(statistics.fmean(steps), statistics.fmean(values)) for steps, values in parts]


@contextlib.contextmanager
def _axes(name: str, width: int, height: int) -> Iterator[Axes]:
    # The salt keeps one chart's ids from those of another on the page.
    with matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": name}]):
        axes = Figure(figsize=(width / 72, height / 72)).subplots()
        steps = [1, 2, 5, 10]
        axes.xaxis.set_major_locator(MaxNLocator(max(width // 110, 5), integer=True, steps=steps))
        axes.yaxis.set_major_locator(MaxNLocator(max(height // 50, 5), steps=steps))
        axes.set_xlabel("step")
        yield axes


def _drawing(axes: Axes, width: int, height: int) -> Drawing:
    file = io.StringIO()
    axes.figure.savefig(file, format="svg", transparent=True)  # type: ignore[union-attr]
    svg = file.getvalue()
    inner = re.sub(r'<g id="\w+_\d+"', "<g", svg[svg.index('<g id="figure_1"') : svg.rindex("</svg>")])
    for name, colour in _COLOUR.items():
        inner = inner.replace(colour, f"var(--{name})")
    return Drawing(width, height, Markup(" ".join(inner.split())))
