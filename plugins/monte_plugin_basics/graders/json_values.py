"""Parsing and comparing JSON values, for `json` and `tool`."""

import json
from decimal import Decimal
from typing import Any

from monte_core.api import BadReference, Grade, Json

_MAX_DEPTH = 64


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return values


_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_unique)


def parse(text: str) -> Any:
    """Parse JSON with exact numbers. Whatever is wrong with it is a `ValueError`."""
    try:
        return _DECODER.decode(text)
    except (ArithmeticError, RecursionError) as error:
        raise ValueError("the value is too large or too deep") from error


def check_depth(answer: str, values: list[Any]) -> None:
    """Refuse a reference whose values nest too deeply to compare."""
    for _ in range(_MAX_DEPTH):
        nested = (one.values() if isinstance(one, dict) else one for one in values if isinstance(one, dict | list))
        if not (values := [item for items in nested for item in items]):
            return
    if any(isinstance(one, dict | list) for one in values):
        raise BadReference(answer, f"nests deeper than the limit of {_MAX_DEPTH} levels", "flatten it")


def compare(given: list[Any], expected: Any, *, partial: bool) -> Grade:
    """Grade the values found in a reply, each of which must be right."""
    fields = _fields(expected)
    parts = {name: float(bool(given) and all(_has(value, name, fields[name]) for value in given)) for name in fields}
    if not given:
        return Grade(reward=0.0, note="no valid JSON", parts=parts, parsed=False)
    reward = float(all(same(value, expected) for value in given))
    invented = {name for value in given for name in _fields(value)} - fields.keys()
    if partial and fields:
        reward = sum(parts.values()) / (len(fields) + len(invented))
    return Grade(reward=reward, note="invents a field" if invented else "", parts=parts, parsed=True)


def _fields(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _has(value: Any, name: str, expected: Any) -> bool:
    return name in _fields(value) and same(value[name], expected)


def same(given: Any, expected: Any) -> bool:
    """Whether two JSON values are equal. Unlike with `==`, `true` is not 1."""
    if type(given) is not type(expected):
        return False
    if isinstance(given, dict):
        return given.keys() == expected.keys() and all(same(given[key], expected[key]) for key in given)
    if isinstance(given, list):
        return len(given) == len(expected) and all(map(same, given, expected))
    return bool(given == expected)
