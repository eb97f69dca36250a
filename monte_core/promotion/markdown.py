"""Writing Markdown in which any text stays text."""

import json
import re
from collections.abc import Iterable, Sequence

from monte_core.api import Json, format_limit


def text(words: str) -> str:
    """Escape text onto one line that is neither Markdown nor HTML. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", _printable(words))


def code(words: str) -> str:
    """Put text in a code span, where a site makes no link of an address and tells nobody of an @name."""
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    return f"{fence} {_printable(words)} {fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listed(values: Json) -> str:
    return ", ".join(f"{key}={json.dumps(value)}" for key, value in values.items())


def change(delta: Json, threshold: float = 0) -> str:
    """Put a delta into words. Its limits get the digits that tell them from `threshold`."""
    if delta["low"] is None:
        return f"{delta['value']:+.3f} (95% interval none)"
    limits = (format_limit(delta[end], threshold) for end in ("low", "high"))
    return f"{delta['value']:+.3f} (95% interval {' to '.join(limits)})"


def _printable(words: str) -> str:
    return "".join(char if char.isprintable() else " " for char in words)
