"""One row's values, made the same whatever file they came from."""

import datetime
import decimal
import itertools
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from monte_core.api import Json, Refusal
from monte_core.api._options import MAX_DEPTH as MAX_DEPTH

MAX_ROW = 16_000_000
"""Characters in one row."""

Grid = Iterator[tuple[int, list[str]]]
"""The rows of a sheet or a delimited file that are not blank, each with its number."""

_MOST_DIGITS = sys.int_info.default_max_str_digits
_TOO_LARGE_TO_WRITE = 10**_MOST_DIGITS
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadRow(Exception):
    """A fault that whoever knows the file and the row turns into a refusal."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix

    def at(self, path: Path | str, row: int) -> Refusal:
        return Refusal("E_REFUSAL", f"{path}, row {row}: {self.cause}", self.fix)


def missing_column(name: str, cells: Json, fix: str) -> BadRow:
    found = ", ".join(column[:60] for column in itertools.islice(cells, 50))
    return BadRow(f"there is no column {name!r}; the columns found are {found}", fix)


def too_large() -> BadRow:
    return BadRow(f"the row is longer than the limit of {MAX_ROW:,} characters", "shorten or remove it")


def too_deep() -> BadRow:
    return BadRow(f"the row nests deeper than the limit of {MAX_DEPTH} levels", "flatten or remove it")


def _too_many_digits() -> BadRow:
    return BadRow(f"a value cannot be read: a number has more than {_MOST_DIGITS:,} digits", "put it in quotes")


def check_utf8(text: str) -> str:
    """Refuse text with a bad byte. Files are decoded with `surrogateescape`, so that it is found at its row."""
    if not text.isascii() and _SURROGATE.search(text):
        raise BadRow("the file is not UTF-8 text", "save it as UTF-8; in Excel, Save As and then CSV UTF-8")
    if "\0" in text:
        raise BadRow("there is a NUL character, as in a file that is not UTF-8", "remove it, or save the file as UTF-8")
    return text


def column_name(header: str) -> str:
    return "_".join(header.replace("\ufeff", "").casefold().split())


def is_blank(value: Any) -> bool:
    return not value or (isinstance(value, str) and value.isspace())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def clean_text(text: str) -> str:
    if not text.isascii() and (half := _SURROGATE.search(text)):
        raise BadRow(f"{half[0]!a} is half of a character", "remove it, or export the text again as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def clean_cell(value: Any) -> Any:
    """Turn a scalar cell into text. A list or an object keeps the JSON types inside it."""
    if type(value) is str:
        return clean_text(value)
    if isinstance(value, _Number):
        return str(value)
    value = _clean(value, 1)
    if value is None:
        return ""
    return value if isinstance(value, str | list | dict) else json.dumps(value)


def _clean(value: Any, depth: int) -> Any:
    if isinstance(value, _Number):
        try:
            value = json.loads(value)
        except ValueError:
            raise _too_many_digits() from None
    if isinstance(value, int) and abs(value) >= _TOO_LARGE_TO_WRITE:
        raise _too_many_digits()
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict | list | tuple):
        if depth > MAX_DEPTH:
            raise too_deep()
        if isinstance(value, dict):
            return {clean_text(str(key)): _clean(item, depth + 1) for key, item in value.items()}
        return [_clean(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        _not_finite(json.dumps(value))
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta | decimal.Decimal):
        return str(value)
    raise BadRow(f"a cell holds {type(value).__name__}, not text", "drop that column or convert it to text")


class _Number(str):
    """A JSON number as it was typed."""

    __slots__ = ()


def _not_finite(name: str) -> NoReturn:
    raise BadRow(f"{name} is not a JSON value", "write null for a blank cell, or put the text in quotes")


def unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(values := dict(pairs)) < len(pairs):
        check_distinct(name for name, _ in pairs)
    return values


def check_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise BadRow(f"the name {name!r} appears twice", "rename one; case and spacing do not tell columns apart")
        seen.add(name)


DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_not_finite, object_pairs_hook=unique)


def parse_json(text: str, what: str) -> Any:
    try:
        return DECODER.decode(text)
    except RecursionError:
        raise too_deep() from None
    except json.JSONDecodeError as error:
        raise BadRow(f"{what} is not JSON: {error.msg}, character {error.pos + 1}", "correct or remove it") from None
