"""Revision 1 of `label`, `choice` and `json`. Exams pin these rules, so no grade here may ever change."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import attrs

from monte_core.api import Answer, BadReference, CanFit, Grade, GraderInfo, Json, Task
from monte_plugin_basics.graders.json_values import compare
from monte_plugin_basics.graders.text import ONE_LETTER, WORD, fit_labels, fit_letters, fold, reference

_INFO = GraderInfo(revision="1", range=(0, 1), needs_answer=True)

# A and I before a word are English words, unless a capital A is in mid-sentence or the word could not follow them.
_NOT_A_NOUN = "or|and|is|was|because|since|as|rather|given|not|but|which|for|with|due|instead|here"
_A_WORD = rf"(?<=[AI])(?<![a-z] A) (?!(?:{_NOT_A_NOUN})\b)[a-z]"
_LETTER = rf"(?<![\w'’-])(?<!\w\.)([A-Z])(?![\w'’-]|\.\w)(?!{_A_WORD})"
_STATED = re.compile(
    rf"(?:(?i:answer|(?:correct|best|right) (?:option|choice))(?i:[\s*]+(?:is|would be))?|\\boxed)"
    rf"[\s:*$({{\[]*(?i:option |choice |\\text{{)?\(?(?:{_LETTER}|([a-z])(?=[).*\]}}]*\s*$))"
    rf"(?P<hedge>[)*\]]*\s*(?:,|/|or|and)\s*\(?{_LETTER}(?! is))?"
)
_OPENING = re.compile(r"[\s*(\[]*([A-Za-z])\**(?:[)\]:\n]|\.\s)")
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal)
_OPENER = re.compile(r'\{\s*["}]|\[\s*(?:[-\d"\[\]{]|true|false|null)')
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


@attrs.frozen(kw_only=True)
class Label(CanFit):
    labels: tuple[str, ...] = ()

    info = _INFO

    def fit(self, answers: list[str]) -> Json:
        return fit_labels(self.labels, answers)

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_label_pattern, sorted(map(fold, self.labels), key=len, reverse=True))))

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        return {fold(label): label for label in self.labels}

    async def grade(self, task: Task, answer: Answer) -> Grade:
        right = fold(reference(task))
        if not self.labels or not self._pattern.fullmatch(right):
            raise ValueError("the task's answer is not one of the labels")
        named = set(self._pattern.findall(fold(answer.text)))
        if len(answer.text.split()) > 1:
            # In a sentence, "a" and "I'm" are not the labels A and I.
            named -= {"a", "i"} - {letter.lower() for letter in re.findall(_LETTER, answer.text)}
        note = "names no label" if not named else "names several labels" if len(named) > 1 else ""
        spelt = sorted(self._spellings[label] for label in named)
        return Grade(reward=float(named == {right}), note=note, label=self._spellings[right], named=spelt)


def _label_pattern(label: str) -> str:
    """A pattern for the label where it is not part of a longer word or number."""
    before = rf"(?<!{WORD})(?<!\w['’])" if re.match(WORD, label[0]) else ""
    after = f"(?!{WORD})" if re.match(WORD, label[-1]) else ""
    if label[0].isdigit():
        before += r"(?<!\d[.,])(?<!-)"
    if label[-1].isdigit():
        after += r"(?![.,]\d)"
    return before + re.escape(label) + after


@attrs.frozen
class Choice(CanFit):
    info = _INFO

    def fit(self, answers: list[str]) -> Json:
        return fit_letters(answers)

    async def grade(self, task: Task, answer: Answer) -> Grade:
        chosen, right = _chosen(answer.text), _chosen(reference(task))
        label, note = right[0] if len(right) == 1 else None, "" if len(chosen) == 1 else "no single choice"
        return Grade(reward=float(chosen == [label]), note=note, label=label, named=chosen)


def _chosen(text: str) -> list[str]:
    """The letter that a reply picks, or those that it hedges between.

    That is a letter alone, else the last one stated as the answer, else the opening one, else the only one.
    """
    if alone := ONE_LETTER.fullmatch(text):
        return [alone[1].upper()]
    if stated := list(_STATED.finditer(text)):
        capital, small, _, hedged = stated[-1].groups()
        return [letter.upper() for letter in (capital, small, hedged) if letter]
    letters = set(re.findall(rf"(?<!not )(?<!n't ){_LETTER}", text))
    if opening := _OPENING.match(text):
        listed = re.findall(r"(?<!\w)([A-Z])[).:](?:\s|$)", text[opening.end() :])
        letters = {opening[1].upper(), *listed}
    return sorted(letters)


@attrs.frozen(kw_only=True)
class SameJson(CanFit):
    partial: bool = False

    info = _INFO

    def fit(self, answers: list[str]) -> Json:
        for answer in answers:
            try:
                _DECODER.decode(answer)
            except (ValueError, ArithmeticError, RecursionError) as error:
                raise BadReference(answer, "is not JSON", "correct it, or use --grader exact") from error
        return {}

    async def grade(self, task: Task, answer: Answer) -> Grade:
        expected = _DECODER.decode(reference(task))
        try:
            given = list(_values(answer.text, type(expected)))
        except (ValueError, ArithmeticError, RecursionError):
            given = []
        return compare(given, expected, partial=self.partial)


def _values(text: str, kind: type) -> Iterator[Any]:
    """Yield the reply as one JSON value, or else each outermost value of type `kind` in it. A broken one raises."""
    fenced = _FENCE.fullmatch(text.strip())
    with contextlib.suppress(ValueError):
        yield _DECODER.decode(fenced[1] if fenced else text)
        return
    position = 0
    while opener := _OPENER.search(text, position):
        value, position = _DECODER.raw_decode(text, opener.start())
        if isinstance(value, kind):
            yield value
