"""Graders that compare text: `exact`, `contains`, `label` and `choice`."""

import functools
import re
import unicodedata

import attrs

from monte_core.api import Answer, BadReference, CanFit, Grade, GraderInfo, Json, Refusal, Task, nearest

MAX_LABELS = 2000

# Chinese, Japanese, Korean and Thai attach words to each other, so their letters mark no word's edge.
_WORD = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"

_ONE_LETTER = re.compile(r"\W*([A-Za-z])\W*")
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


def fold(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip().casefold())


def reference(task: Task) -> str:
    if task.answer is None or not task.answer.strip():
        raise ValueError("the task has no reference answer")
    return task.answer


@attrs.frozen
class Exact:
    info = GraderInfo(revision="1", range=(0, 1), needs_answer=True)

    async def grade(self, task: Task, answer: Answer) -> Grade:
        return Grade(reward=float(fold(answer.text) == fold(reference(task))))


@attrs.frozen
class Contains:
    info = GraderInfo(revision="1", range=(0, 1), needs_answer=True)

    async def grade(self, task: Task, answer: Answer) -> Grade:
        return Grade(reward=float(fold(reference(task)) in fold(answer.text)))


@attrs.frozen(kw_only=True)
class Label(CanFit):
    labels: tuple[str, ...] = ()

    info = GraderInfo(revision="1", range=(0, 1), needs_answer=True)

    def fit(self, answers: list[str]) -> Json:
        spellings = sorted({label.strip() for label in self.labels or answers} - {""}, reverse=True)
        labels = {fold(label): label for label in spellings}
        if len(labels) > MAX_LABELS:
            cause = f"{len(labels):,} different answers are more than the label grader's limit of {MAX_LABELS:,}"
            raise Refusal("E_REFUSAL", cause, "check --answer-column, or use --grader exact")
        if unknown := sorted(answer for answer in answers if fold(answer) not in labels):
            fix = f"correct it, or add it to --grader-set labels=...; {nearest(unknown[0], labels.values())}"
            raise BadReference(unknown[0], "is not one of the labels", fix)
        return {"labels": sorted(labels.values())}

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
    before = rf"(?<!{_WORD})(?<!\w['’])" if re.match(_WORD, label[0]) else ""
    after = f"(?!{_WORD})" if re.match(_WORD, label[-1]) else ""
    if label[0].isdigit():
        before += r"(?<!\d[.,])(?<!-)"
    if label[-1].isdigit():
        after += r"(?![.,]\d)"
    return before + re.escape(label) + after


@attrs.frozen
class Choice(CanFit):
    info = GraderInfo(revision="1", range=(0, 1), needs_answer=True)

    def fit(self, answers: list[str]) -> Json:
        if unknown := sorted(answer for answer in answers if not _ONE_LETTER.fullmatch(answer)):
            fix = "write answers such as B, or use --grader label"
            raise BadReference(unknown[0], "is not the letter of a choice", fix)
        return {}

    async def grade(self, task: Task, answer: Answer) -> Grade:
        chosen, right = _chosen(answer.text), _chosen(reference(task))
        label, note = right[0] if len(right) == 1 else None, "" if len(chosen) == 1 else "no single choice"
        return Grade(reward=float(chosen == [label]), note=note, label=label, named=chosen)


def _chosen(text: str) -> list[str]:
    """The letter that a reply picks, or those that it hedges between.

    That is a letter alone, else the last one stated as the answer, else the opening one, else the only one.
    """
    if alone := _ONE_LETTER.fullmatch(text):
        return [alone[1].upper()]
    if stated := list(_STATED.finditer(text)):
        capital, small, _, hedged = stated[-1].groups()
        return [letter.upper() for letter in (capital, small, hedged) if letter]
    letters = set(re.findall(rf"(?<!not )(?<!n't ){_LETTER}", text))
    if opening := _OPENING.match(text):
        listed = re.findall(r"(?<!\w)([A-Z])[).:](?:\s|$)", text[opening.end() :])
        letters = {opening[1].upper(), *listed}
    return sorted(letters)
