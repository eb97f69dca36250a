"""The prompts that rounds of post-training have used, as keys, and the file that holds them."""

import functools
import re
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import attrs

from monte_core.api import Refusal
from monte_core.ledger.store import EXPERIMENT_NAME

PROMPTS = "monte-prompts.txt"

_HEADER = "monte prompts 1\n"
_LONGEST_LINE = 100
_MOST_SHOWN = 5
_GAPS = {
    "imported": "{} imported a model without --trained-on",
    "gone": "a source of {} has been deleted",
    "older": "the base model of {} was promoted without prompt hashes",
    "unread": "the base model of {} could not be read",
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
    """What one or more rounds have used."""

    uses: dict[str, Use] = attrs.field(factory=dict)
    """By prompt key."""
    gaps: set[tuple[str, str]] = attrs.field(factory=set)
    """The rounds whose prompts are not all known, each with the word for why."""

    def add(self, keys: Iterable[str], use: Use) -> None:
        for key in keys:
            if self.uses.get(key, 0) < use:
                self.uses[key] = use

    def merge(self, other: "Seen") -> None:
        """Add what was seen on the way to another model, which this one has therefore not learnt."""
        for key, use in other.uses.items():
            self.add([key], min(use, Use.TRAINING))
        self.gaps |= other.gaps

    def count(self, keys: Iterable[str], at_least: Use) -> int:
        return sum(self.uses.get(key, 0) >= at_least for key in keys)

    @property
    def unknown(self) -> str:
        """The gaps in words."""
        reasons = [_GAPS[why].format(name) for name, why in sorted(self.gaps)]
        return "; ".join(reasons[:_MOST_SHOWN]) + ("; and more" if len(reasons) > _MOST_SHOWN else "")


def write_seen(path: Path, seen: Seen) -> None:
    """Write the keys in order, so that the file shows neither the order of the rows nor which belong together."""
    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines([_HEADER, *(f"unknown {name} {why}\n" for name, why in sorted(seen.gaps))])
        file.writelines(f"{seen.uses[key].name.lower()} {key}\n" for key in sorted(seen.uses))


def read_seen(path: Path, fix: str) -> Seen:
    """Read a file of keys, which may come from anyone. `fix` says what to do about a damaged one."""
    seen = Seen()
    with path.open(encoding="ascii", errors="replace", newline="") as file:
        lines = iter(functools.partial(file.readline, _LONGEST_LINE), "")
        if (header := next(lines, "")) != _HEADER:
            if re.fullmatch(r"monte prompts \d+\n", header):
                raise Refusal("E_VERIFICATION", f"{path} was written by a newer monte", "upgrade monte")
            raise Refusal("E_VERIFICATION", f"{path} is not a list of prompt hashes", fix)
        for number, line in enumerate(lines, 2):
            if not (found := _LINE.fullmatch(line)):
                raise Refusal("E_VERIFICATION", f"{path} is damaged at line {number:,}", fix)
            if found[1]:
                seen.add([found[2]], Use[found[1].upper()])
            else:
                seen.gaps.add((found[3], found[4]))
    return seen
