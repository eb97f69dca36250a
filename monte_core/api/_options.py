"""`K=V` options: turning them into an attrs class, and writing them back."""

import contextlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs

from monte_core.api._errors import Refusal, nearest

T = TypeVar("T")
MAX_DEPTH = 64
"""Levels of lists and objects in a value that a user gives."""


def structure_options(cls: type[T], options: Mapping[str, Any], owner: str) -> T:
    """Build `cls` from options given as text or as JSON values. An unknown key or a bad value is a refusal.

    A `tuple[str, ...]` field takes `a,b` or a JSON list, and a `dict` field a JSON object.
    """
    if absent := sorted(getattr(cls, "__abstractmethods__", ())):
        raise Refusal("E_REFUSAL", f"{owner} lacks the method {', '.join(absent)}", "correct its plugin")
    fields = attrs.fields(attrs.resolve_types(cls)) if attrs.has(cls) else ()
    known = {field.alias: field for field in fields if field.init}
    values = {}
    for key, value in options.items():
        if key not in known:
            raise Refusal("E_REFUSAL", f"{owner} has no option {key!r}", nearest(key, known))
        kind = known[key].type
        try:
            values[key] = _convert(value, kind)
        except (ValueError, TypeError, OverflowError, ExceptionGroup) as error:
            cause = f"{owner} cannot take {key}={value!s:.200}"
            raise Refusal("E_REFUSAL", cause, f"give {_describe(kind)}") from error
    for key, field in known.items():
        if field.default is attrs.NOTHING and key not in values:
            raise Refusal("E_REFUSAL", f"{owner} needs the option {key!r}", f"set {key}=VALUE")
    try:
        return cls(**values)
    except ValueError as error:
        raise Refusal("E_REFUSAL", f"{owner}: {error.args[0]}", "correct the option") from error


def user_path(name: str | os.PathLike[str]) -> Path:
    """Return a path as a user gave it, with `~` expanded. A name such as `~$book.xlsx`, which is no home, stays."""
    return Path(os.path.expanduser(name))  # noqa: PTH111  Path's own method raises on it.


def parse_option(text: str, **hooks: Any) -> Any:
    """Parse an option's text as JSON, or raise `ValueError`. JSON that nests too deeply is a refusal."""
    with contextlib.suppress(RecursionError):
        level = [value := json.loads(text, **hooks)]
        for _ in range(MAX_DEPTH + 1):
            if not (nested := [one for one in level if isinstance(one, list | dict)]):
                return value
            level = [item for one in nested for item in (one.values() if isinstance(one, dict) else one)]
    cause = f"the value {text[:20]}... nests deeper than the limit of {MAX_DEPTH} levels"
    raise Refusal("E_REFUSAL", cause, "flatten it")


def as_assignments(options: Mapping[str, Any]) -> list[str]:
    """Write options as the `K=V` words that a user would type."""
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in options.items()
    ]


def as_flags(flag: str, options: Mapping[str, Any]) -> list[str]:
    """Write options as a command's words, with `flag` before each."""
    return [word for assignment in as_assignments(options) for word in (flag, assignment)]


def _convert(value: Any, kind: Any) -> Any:
    import cattrs

    converter = cattrs.Converter()
    converter.register_structure_hook(bool, lambda value, _: attrs.converters.to_bool(str(value).lower()))
    converter.register_structure_hook(int, lambda value, _: _integer(value))
    converter.register_structure_hook(float, lambda value, _: _finite(value))
    origins = {get_origin(part) or part for part in (kind, *get_args(kind))}
    if isinstance(value, str) and origins & {tuple, list, dict}:
        is_json = value.lstrip().startswith(("[", "{"))
        value = parse_option(value) if is_json else [part.strip() for part in value.split(",")]
    try:
        return converter.structure(value, kind)
    except (cattrs.errors.CattrsError, AttributeError) as error:
        raise ValueError(value) from error


def _finite(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError(value)
    return number


def _integer(value: Any) -> int:
    number = _finite(value)
    if not number.is_integer() or abs(number) >= 2**53:
        raise ValueError(value)
    return int(number)


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(map(str, get_args(kind)))
    words = {int: "a whole number", float: "a number", bool: "true or false", dict: "a JSON object", tuple: "a list"}
    parts = (get_origin(part) or part for part in (kind, *get_args(kind)))
    return next((words[part] for part in parts if part in words), "a valid value")
