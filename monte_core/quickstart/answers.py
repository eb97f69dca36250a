"""What kind of answers a file has, which settles its grader and how long a reply may be."""

import json
import re
import string
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import attrs

from monte_core.api import Refusal
from monte_core.catalog.training_rows import MOST_LABELS, are_labels

Kind = Literal["json", "letters", "numbers", "labels", "text", "sets", "calls"]

_PLAIN = r"[-+\u2212]?\$?(?:(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)"
_NUMBER = re.compile(rf"(?s:.*\n#### )?{_PLAIN}(?:/[1-9]\d*)?")
LONGEST_LABEL = 80
_MOST_NUMBERED_LABELS = 10


@attrs.define
class Answers:
    """A tally that stays small, however many rows there are."""

    rows: int = 0
    longest: int = 0
    """In bytes."""
    words: int = 0
    counts: Counter[str] | None = attrs.field(factory=Counter)
    """None once they cannot be labels."""
    shapes: Counter[Kind] = attrs.field(factory=Counter)
    samples: dict[Kind, str] = attrs.field(factory=dict)

    @classmethod
    def of(cls, answers: Iterable[str]) -> "Answers":
        tally = cls()
        for answer in answers:
            tally.add(answer)
        return tally

    def add(self, answer: str) -> None:
        if not (answer := answer.strip()):
            return
        self.rows += 1
        self.longest = max(self.longest, len(answer.encode()))
        self.words += answer.count(" ") + 1
        self.shapes[shape := _shape(answer)] += 1
        self.samples.setdefault(shape, answer)
        if self.counts is not None:
            self.counts[answer.casefold()] += 1
            if len(self.counts) > MOST_LABELS or len(answer) > LONGEST_LABEL:
                self.counts = None

    @property
    def are_labels(self) -> bool:
        return self.counts is not None and are_labels(self.counts.values())

    def all_are(self, shape: Kind) -> bool:
        return self.shapes[shape] == self.rows > 0

    def kind(self, graders: dict[Kind, str]) -> tuple[Kind, str]:
        """Return the kind and the reason for it, or refuse if two of the `graders` could be meant."""
        distinct = len(self.counts or ())
        if self.all_are("json"):
            return "json", "every answer is JSON"
        if distinct > 1 and set(self.counts or ()) == set(string.ascii_lowercase[:distinct]):
            return "letters", f"the answers are the letters A to {string.ascii_uppercase[distinct - 1]}"
        if self.all_are("numbers") and not (self.are_labels and distinct <= _MOST_NUMBERED_LABELS):
            return "numbers", "every answer is a number"
        shape, most = self.shapes.most_common(1)[0]
        if self.are_labels and (shape == "text" or distinct <= _MOST_NUMBERED_LABELS):
            return "labels", f"the {distinct:,} answers look like labels, which the base model is then told"
        if shape != "text":
            other = next(sample for its, sample in self.samples.items() if its != shape)
            what = "numbers" if shape == "numbers" else "JSON"
            cause = f"{most:,} of the {self.rows:,} answers are {what}, but not {other[:60]!r}"
            candidates = (graders[kind] for kind in (shape, "labels" if self.are_labels else "text"))
            raise Refusal(
                "E_REFUSAL", cause, f"correct those rows, or choose --grader {' or --grader '.join(candidates)}"
            )
        return "text", "the answers are free text"


def _shape(answer: str) -> Kind:
    if answer[0] in "{[":
        try:
            json.loads(answer)
        except (ValueError, RecursionError):
            return "text"
        return "json"
    return "numbers" if answer[-1].isdigit() and _NUMBER.fullmatch(answer) else "text"
