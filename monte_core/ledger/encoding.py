"""Records as bytes: RFC 8785 JSON with a format number and a checksum."""

import json
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import rfc8785

from monte_core.api import Json, Refusal
from monte_core.evidence.records import SPARSE, EvalPlan, Plan, TrainPlan, hash_bytes, hash_json
from monte_core.ledger.files import write_once

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")
FORMAT = 1


class NewerFormat(Refusal):
    """A record is not damaged, but was written by a later monte."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_id(after: str | None = None) -> str:
    """Make a ULID that sorts after `after`, even when the clock has gone back."""
    from ulid import ULID

    fresh = str(ULID())
    if after is None or fresh > after:
        return fresh
    # A step of its own, since every machine that has seen `after` must find an id past it.
    return str(ULID.from_int(int(ULID.from_str(after)) + 1 + int.from_bytes(os.urandom(8))))


@cache
def _converter() -> "cattrs.Converter":
    import cattrs.gen

    converter = cattrs.Converter(unstruct_collection_overrides={tuple: list}, detailed_validation=False)
    converter.register_unstructure_hook_func(
        lambda kind: kind is tuple, lambda items: converter.unstructure(list(items))
    )

    converter.register_structure_hook_func(
        lambda kind: kind == str | Sequence[str], lambda names, _: names if isinstance(names, str) else tuple(names)
    )

    def sparse(kind: Any) -> list[str]:
        return [field.name for field in attrs.fields(kind) if field.metadata == SPARSE] if attrs.has(kind) else []

    def without_defaults(kind: type) -> Any:
        omitted: Json = dict.fromkeys(sparse(kind), cattrs.override(omit_if_default=True))
        return cattrs.gen.make_dict_unstructure_fn(kind, converter, **omitted)

    converter.register_unstructure_hook_factory(lambda kind: bool(sparse(kind)), without_defaults)
    return converter


def as_json(value: object) -> Any:
    return _converter().unstructure(value)


def from_json(value: Any, cls: type[T]) -> T:
    return _converter().structure(value, cls)


def canonical(value: Any) -> bytes:
    try:
        return rfc8785.dumps(value)
    except (rfc8785.CanonicalizationError, UnicodeError) as error:
        cause = f"a value cannot be recorded: {error}"
        raise Refusal("E_REFUSAL", cause, "give plain text or a finite number") from error


def stored_form(value: object) -> Any:
    """Return a value as it will read back, so that it compares equal to its own record."""
    return json.loads(canonical(as_json(value)))


def encode(record: object) -> bytes:
    body = {"format": FORMAT, **stored_form(record)}
    return canonical({**body, "checksum": hash_bytes(canonical(body))})


def decode(data: bytes, cls: type[T], where: object) -> T:
    body = _parse(data, where)
    try:
        if body.pop("checksum") != hash_json(body):
            raise damaged(where, "fails its checksum")
        return from_json(body, cls)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise damaged(where, "has the wrong shape") from error


def decode_plan(data: bytes, where: object) -> Plan:
    """Read a plan, which is stored exactly as approved. It has no checksum, since the run's other records pin it."""
    body = _parse(data, where)
    try:
        return from_json(body, EvalPlan) if body["kind"] == "eval" else from_json(body, TrainPlan)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise damaged(where, "has the wrong shape") from error


def write_record(path: Path, record: object) -> bool:
    return write_once(path, encode(record))


def read_record(path: Path, cls: type[T]) -> T:
    return decode(read_bytes(path), cls, path)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError as error:
        raise damaged(path, "is missing") from error


def damaged(where: object, how: str) -> Refusal:
    return Refusal("E_CORRUPT_STATE", f"{where} {how}", "monte fsck")


def _parse(data: bytes, where: object) -> Json:
    try:
        body: Json = json.loads(data)
        newer = body["format"] > FORMAT
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise damaged(where, "is not a record") from error
    if newer:
        cause = f"{where} has format {body['format']}, which a newer monte wrote; this one reads up to {FORMAT}"
        raise NewerFormat("E_CORRUPT_STATE", cause, "upgrade monte")
    return body
