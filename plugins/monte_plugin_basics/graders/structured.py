"""The `json` grader."""

import contextlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import attrs

from monte_core.api import Answer, BadReference, CanFit, Grade, GraderInfo, Json, Task
from monte_plugin_basics.graders.text import reference

_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal)
_OPENER = re.compile(r'\{\s*["}]|\[\s*(?:[-\d"\[\]{]|true|false|null)')
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


@attrs.frozen(kw_only=True)
class SameJson(CanFit):
    partial: bool = False

    info = GraderInfo(revision="1", range=(0, 1), needs_answer=True)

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
        fields = _fields(expected)
        parts = {
            name: float(bool(given) and all(_has(value, name, fields[name]) for value in given)) for name in fields
        }
        if not given:
            return Grade(reward=0.0, note="no valid JSON", parts=parts, parsed=False)
        reward = float(all(_same(value, expected) for value in given))
        invented = {name for value in given for name in _fields(value)} - fields.keys()
        if self.partial and fields:
            reward = sum(parts.values()) / (len(fields) + len(invented))
        return Grade(reward=reward, note="invents a field" if invented else "", parts=parts, parsed=True)


def _fields(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _has(value: Any, name: str, expected: Any) -> bool:
    return name in _fields(value) and _same(value[name], expected)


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


def _same(given: Any, expected: Any) -> bool:
    """Whether two JSON values are equal. Unlike with `==`, `true` is not 1."""
    if type(given) is not type(expected):
        return False
    if isinstance(given, dict):
        return given.keys() == expected.keys() and all(_same(given[key], expected[key]) for key in given)
    if isinstance(given, list):
        return len(given) == len(expected) and all(map(_same, given, expected))
    return bool(given == expected)
