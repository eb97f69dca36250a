"""Writing for a terminal. A model's or a user's text can hold anything, so control codes are shown, not obeyed."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from monte_core.api import Json, format_limit
from monte_core.api._options import as_assignments
from monte_core.tables.control_codes import inert

if TYPE_CHECKING:
    from monte_core import views

METRICS = {"accuracy": "accuracy", "macro_f1": "macro-F1", "balanced_accuracy": "balanced accuracy"}


def echo(text: str = "", stream: TextIO | None = None, *, end: str = "\n") -> None:
    print(inert(text), file=stream or sys.stdout, end=end, flush=True)


def table(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in cells:
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), len(cell))
    return [indent + "  ".join(cell.ljust(widths.get(at, 0)) for at, cell in enumerate(row)).rstrip() for row in cells]


def one_line(text: str, limit: int = 160) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= limit else flat[: limit - 3] + "..."


def short(name: str) -> str:
    """Cut the id in a run's or a checkpoint's name to its last eight characters. The first ones are a time."""
    return re.sub(r"(^|(?<=/))[0-9A-Z]{18}(?=[0-9A-Z]{8}(/\d+)?$)", "", name)


def with_short_ids(text: str) -> str:
    """Shorten each id in one of monte's messages, alone or as in EXP/RUN/STEP, but never within a path."""
    name = r"(?<!\S)([a-z0-9-]+/)?[0-9A-Z]{26}(/\d+)?(?![\w/-]|\.\w)"
    return re.sub(name, lambda found: short(found[0]), text)


def next_line(*words: str) -> str:
    """Write the line that ends an output, from the words after `monte`."""
    return f"next: {shlex.join(['monte', *words])}"


def suggested(command: str) -> str:
    """Write the line that ends an output, from a result's `next`."""
    return f"next: {with_short_ids(command)}"


def written_lines(rows: int, path: str) -> list[str]:
    return [f"Wrote {count(rows, 'row')} to {path}", f"next: head {shlex.quote(path)}"]


def pairs(values: Json) -> str:
    return " ".join(as_assignments(values))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float | None) -> str:
    return "" if amount is None else f"${amount:,.2f}"


def size(amount: int) -> str:
    if amount < 10**6:
        return count(amount, "byte")
    return f"{amount / 1e6:.1f} MB" if amount < 10**9 else f"{amount / 1e9:,.2f} GB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def interval(delta: views.Delta, threshold: float = 0) -> str:
    if delta["low"] is None or delta["high"] is None:
        limits = "[too few tasks or clusters]"
    else:
        limits = f"[{format_limit(delta['low'], threshold)}, {format_limit(delta['high'], threshold)}]"
    return f"{delta['value']:+.3f} {limits}" + (" unpaired" if delta["method"] == "unpaired" else "")


def flips(delta: views.Delta) -> str:
    if delta["won"] is None:
        return ""
    truncated = f" ({delta['truncated_flips']} with an answer cut off)" if delta["truncated_flips"] else ""
    return f"won {delta['won']}, lost {delta['lost']}{truncated}"
