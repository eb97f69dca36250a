"""The flipped tasks, as the data that the page's search works on."""

import json
import re
from typing import NamedTuple

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from monte_core import views

_BUDGET = 6_000_000
"""Bytes. Texts are shortened to fit, and only then are tasks left out."""
_LONGEST, _SHORTEST = 2000, 60
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Flips(NamedTuple):
    data: Markup
    listed: int
    total: int
    shortened_to: int | None


def visible(text: str) -> str:
    """The text with its control codes spelled out, since a browser would drop them unseen."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def embed(diffs: list[views.Diff]) -> Flips:
    """The flipped tasks as JSON that fits the budget. Lost tasks come first: they are the ones to read."""
    flips = [(side, flip) for side in ("lost", "won") for diff in diffs for flip in diff[side]]
    listed, limit = len(flips), _LONGEST
    while True:
        rows = [_row(side, flip, limit) for side, flip in flips[:listed]]
        data = htmlsafe_json_dumps(rows, json.dumps, ensure_ascii=False, separators=(",", ":"))
        share = _BUDGET / len(data.encode())
        longest = max((len(text) for _, flip in flips[:listed] for text in _texts(flip)), default=0)
        if share >= 1:
            return Flips(data, listed, len(flips), limit if longest > limit else None)
        if limit > _SHORTEST:
            limit = max(_SHORTEST, int(min(limit, longest) * share * 0.8))
        else:
            listed = int(listed * share * 0.95)


def _texts(flip: views.Flip) -> list[str]:
    return [flip["id"], flip["prompt"], flip["label"] or "", flip["before"]["text"], flip["after"]["text"]]


def _row(side: str, flip: views.Flip, limit: int) -> list[object]:
    """One flipped task as a list, in the order that search.js unpacks."""
    texts = [visible(text[:limit]) + ("…" if len(text) > limit else "") for text in _texts(flip)]
    notes = [
        f"{one['reward']:g}" + (", cut off" if one["truncated"] else "") for one in (flip["before"], flip["after"])
    ]
    return [side, flip["exam"], *texts, *notes]
