"""Dev deltas as a chart in plain ASCII."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from monte_core.cli._text import table

if TYPE_CHECKING:
    from monte_core import views

_WIDTH = 48


def strike(cycle: views.Cycle) -> str:
    return "strike, worse" if cycle["delta"]["direction"] == "worse" else "strike" if cycle["strike"] else ""


def delta_chart(cycles: Sequence[views.Cycle], selected: str | None) -> list[str]:
    """One line for each cycle: its interval, its delta (`o`, or `x` for a strike) and zero (`|`)."""
    ends = [0, *(cycle["delta"][key] or 0 for cycle in cycles for key in ("low", "value", "high"))]
    cell = (max(ends) - min(ends) or 1) / _WIDTH

    def offset(value: float) -> int:
        # Away from zero, so that a limit is drawn on the side where it lies.
        return math.ceil(value / cell) if value > 0 else math.floor(value / cell)

    zero = -offset(min(ends))
    width = zero + offset(max(ends)) + 1
    rows = []
    for cycle in cycles:
        delta, line = cycle["delta"], [" "] * width
        if delta["low"] is not None and delta["high"] is not None:
            low, high = zero + offset(delta["low"]), zero + offset(delta["high"])
            line[low : high + 1] = "-" * (high + 1 - low)
        line[zero] = "+" if line[zero] == "-" else "|"
        line[zero + offset(delta["value"])] = "x" if cycle["strike"] else "o"
        note = f" {strike(cycle).removeprefix('strike, ')}".rstrip() + (
            " selected" if cycle["checkpoint"] == selected else ""
        )
        rows.append((f"step {cycle['step']}", "".join(line), f"{delta['value']:+.3f}{note}"))
    return table([*rows, ("", " " * zero + "0", "")], "  ")
