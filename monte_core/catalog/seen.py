"""The prompts that rounds of post-training have used, as keys, and the file that holds them."""

import functools
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path

import attrs

from monte_core.api import Refusal
from monte_core.ledger.store import EXPERIMENT_NAME

PROMPTS = "monte-prompts.txt"
MOST_PROMPTS = 5_000_000
"""They are all held in memory, and the file may come from anyone."""

_HEADER = "monte prompts 1\n"
_MOST_LINES = MOST_PROMPTS + 10_000
_LONGEST_LINE = 100
_MOST_BYTES = 30 * _MOST_LINES
_MOST_SHOWN = 5
_GAPS = {
    "imported": "{} imported a model without --trained-on",
    "gone": "a source of {} has been deleted or is out of reach",
    "older": "the base model of {} was promoted, but its prompt hashes are missing",
    "unread": "the base model of {} could not be read",
    "full": "{} has more prompts than monte keeps",
}
_LINE = re.compile(
    rf"(exam|training|learnt) ([0-9a-f]{{16}})\n|unknown ({EXPERIMENT_NAME.pattern}) ({'|'.join(_GAPS)})\n"
)


class Use(IntEnum):
    """How far a prompt has been used. The furthest use is the one that is kept."""

    EXAM = 1
    TRAINING = 2
    """It was a training row of some round, or of its rivals."""
    LEARNT = 3
    """The model in question was trained on it."""


@attrs.define
class Seen:
    uses: dict[str, Use] = attrs.field(factory=dict)
    """By prompt key."""
    gaps: set[tuple[str, str]] = attrs.field(factory=set)
    """The rounds whose prompts are not all known, each with the word for why."""

    def add(self, keys: Iterable[str], use: Use) -> None:
        for key in keys:
            if self.uses.get(key, 0) < use:
                self.uses[key] = use

    def merge(self, other: "Seen", *, at_most: Use = Use.LEARNT) -> None:
        for use in Use:
            self.add((key for key, own in other.uses.items() if own == use), min(use, at_most))
        self.gaps |= other.gaps

    def count(self, keys: Iterable[str], at_least: Use) -> int:
        return sum(self.uses.get(key, 0) >= at_least for key in keys)

    @property
    def unknown(self) -> str:
        """The gaps in words."""
        reasons = [_GAPS[why].format(name) for name, why in sorted(self.gaps)[:_MOST_SHOWN]]
        return "; ".join([*reasons, *["and more"] * (len(self.gaps) > _MOST_SHOWN)])


def write_seen(path: Path, seen: Seen, experiment: str) -> None:
    """Write the keys in order, so that the file shows neither the order of the rows nor which belong together."""
    if len(seen.uses) > MOST_PROMPTS:
        seen.gaps.add((experiment, "full"))

    def lines() -> Iterator[str]:
        for use in reversed(Use):
            word = use.name.lower()
            yield from (f"{word} {key}\n" for key in sorted(key for key, own in seen.uses.items() if own == use))

    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines([_HEADER, *(f"unknown {name} {why}\n" for name, why in sorted(seen.gaps))])
        file.writelines(line for _, line in zip(range(MOST_PROMPTS), lines(), strict=False))


def read_seen(path: Path, fix: str) -> Seen:
    """Read a file of keys. `fix` says what to do about a damaged one."""

    def refusal(how: str) -> Refusal:
        return Refusal("E_VERIFICATION", f"{path} {how}", fix)

    if path.stat().st_size > _MOST_BYTES:
        raise refusal(f"has over {_MOST_BYTES:,} bytes, more than monte writes")
    seen = Seen()
    with path.open(encoding="ascii", errors="replace", newline="") as file:
        lines = iter(functools.partial(file.readline, _LONGEST_LINE), "")
        if (header := next(lines, "")) != _HEADER:
            if re.fullmatch(r"monte prompts \d+\n", header):
                raise Refusal("E_VERIFICATION", f"{path} was written by a newer monte", "upgrade monte")
            raise refusal("is not a list of prompt hashes")
        for number, line in enumerate(lines, 2):
            if number > _MOST_LINES:
                raise refusal(f"has over {_MOST_LINES:,} lines, more than monte writes")
            if not (found := _LINE.fullmatch(line)):
                raise refusal(f"is damaged at line {number:,}")
            if found[1]:
                seen.add([found[2]], Use[found[1].upper()])
            else:
                seen.gaps.add((found[3], found[4]))
    return seen
