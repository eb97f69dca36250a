"""A file's rows as tasks or as training examples. The same rows give the same objects, whatever the file."""

import collections
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

from monte_core.api import Json, Rows, Task
from monte_core.tables.cells import BadRow, is_blank, missing_column
from monte_core.tables.chats import is_context
from monte_core.tables.columns import Row as Row
from monte_core.tables.columns import read_rows as read_rows
from monte_core.tables.formats import SUFFIXES as SUFFIXES
from monte_core.tables.references import Compares, accepted_in, take_reference

Kind = Literal["sft", "preference", "prompts"]

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def read_tasks(
    path: Path, rows: Rows, *, needs_answer: bool, compares: Compares = None, repeats: bool = False
) -> Iterator[Task]:
    return as_tasks(read_rows(path, rows), rows, needs_answer=needs_answer, compares=compares, repeats=repeats)


def as_tasks(
    source: Iterator[Row], rows: Rows, *, needs_answer: bool, compares: Compares, repeats: bool = False
) -> Iterator[Task]:
    tasks = identified(source, lambda row: _as_task(row, rows, needs_answer, compares), repeats=repeats)
    return map(Task.from_row, tasks)


def read_answers(path: Path, rows: Rows, compares: Compares) -> dict[str, int]:
    """Return each distinct reference answer, with the first row that has it."""
    first_row: dict[str, int] = {}
    for row in read_rows(path, rows):
        try:
            task = _as_task(row, rows, True, compares)
        except BadRow as bad:
            raise bad.at(path, row.number) from None
        for answer in accepted_in(task):
            first_row.setdefault(answer, row.number)
    return first_row


def _as_task(row: Row, rows: Rows, needs_answer: bool, compares: Compares) -> Json:
    take_reference(row.values, compares)
    if needs_answer and "answer" not in row.values:
        raise _no_answer(row, rows)
    return row.values


def read_examples(path: Path, rows: Rows) -> tuple[Kind, Iterator[Json]]:
    return as_examples(read_rows(path, rows), rows)


def as_examples(source: Iterator[Row], rows: Rows) -> tuple[Kind, Iterator[Json]]:
    """Shape rows as training examples. The first row decides the kind, and every other must be of it."""
    first = next(source)
    kind = _kind(first, rows)

    def as_example(row: Row) -> Json:
        example = row.values
        messages = example["messages"]
        if kind == "sft" and messages[-1]["role"] == "assistant" and is_context(messages[-1]):
            messages.pop()
        answered = messages[-1]["role"] == "assistant"
        if kind == "prompts" and (other := _kind(row, rows)) != kind:
            cause = f"this is a row of kind {other}, but row {first.number} has only a prompt"
            raise BadRow(cause, f"fill in the answer of row {first.number}, or keep one kind of row in a file")
        if kind == "sft":
            if not answered:
                messages.append({"role": "assistant", "content": example.pop("answer", "")})
            if is_blank(messages[-1]["content"]) and "tool_calls" not in messages[-1]:
                raise _no_answer(row, rows)
        if kind == "preference":
            _check_pair(row)
            if answered:
                messages.pop()
        return example

    return kind, identified(itertools.chain([first], source), as_example, repeats=True)


def _kind(row: Row, rows: Rows) -> Kind:
    if not rows.answer_column and "chosen" in row.columns and "rejected" in row.columns:
        return "preference"
    if rows.answer_column or "answer" in row.columns or "completion" in row.columns:
        return "sft"
    if "chosen" in row.columns or "rejected" in row.columns:
        return "preference"
    return "sft" if row.values["messages"][-1]["role"] == "assistant" else "prompts"


def _check_pair(row: Row) -> None:
    for side in ("chosen", "rejected"):
        if side not in row.columns:
            raise missing_column(side, row.cells, "name the two replies' columns chosen and rejected")
        if side not in row.values:
            raise BadRow(f"{side!r} is blank", "fill it in, or remove the row")


def _no_answer(row: Row, rows: Rows) -> BadRow:
    if row.only_context:
        return BadRow("every assistant turn has the weight 0, so none is the answer", "give one the weight 1")
    if "chosen" in row.values and "answer" not in row.columns and not rows.answer_column:
        return BadRow("a preference pair has no reference answer", "give a --grader that needs none, or add a dataset")
    if rows.answer_column or {"answer", "completion", "messages"} & set(row.columns):
        return BadRow("the answer is blank", "fill it in, or remove the row")
    return missing_column("answer", row.cells, "name the column with --answer-column")


def identified(source: Iterable[Row], shape: Callable[[Row], Json], *, repeats: bool) -> Iterator[Json]:
    """Shape each row and give it an id of its own. With `repeats`, identical rows without ids are numbered."""
    first_row: dict[str, int] = {}
    copies: collections.Counter[str] = collections.Counter()
    for row in source:
        try:
            shaped = shape(row)
            given = shaped.get("id")
            name = given or hashlib.sha256(_canonical(shaped).encode()).hexdigest()[:16]
            if name in first_row:
                if given:
                    fix = "give each row its own id, or name another column with --id-column"
                    raise BadRow(f"the id {given!r} repeats that of row {first_row[name]}", fix)
                if not repeats:
                    fix = "remove one, or add an id column to keep both; monte dataset split adds ids"
                    raise BadRow(f"the row repeats row {first_row[name]}, so both would get one id", fix)
                copies[name] += 1
                name = f"{name}-{copies[name] + 1}"
        except BadRow as bad:
            raise bad.at(row.path, row.number) from None
        first_row[name] = row.number
        shaped["id"] = name
        yield shaped
