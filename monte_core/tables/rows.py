"""A file's rows as tasks or as training examples. The same rows give the same objects, whatever the file."""

import collections
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import attrs

from monte_core.api import Json, Refusal, Rows, Task
from monte_core.tables.cells import BadRow, as_text, clean_text, column_name, is_blank
from monte_core.tables.chats import read_messages, read_tools
from monte_core.tables.formats import SUFFIXES as SUFFIXES
from monte_core.tables.formats import read_table

Kind = Literal["sft", "preference", "prompts"]

_OWN = ("id", "prompt", "messages", "answer", "cluster", "tools")
_REPLIES = ("completion", "chosen", "rejected")
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@attrs.define
class Row:
    path: Path
    number: int
    cells: Json
    """As the file has them, blank ones included."""
    values: Json
    """`messages`, and whichever of `id`, `answer`, `cluster`, `tools` and the other columns are not blank."""


def read_tasks(path: Path, rows: Rows, *, needs_answer: bool, repeats: bool = False) -> Iterator[Task]:
    tasks = identified(read_rows(path, rows), lambda row: _as_task(row, rows, needs_answer), repeats=repeats)
    return map(Task.from_row, tasks)


def read_answers(path: Path, rows: Rows) -> dict[str, int]:
    """Return each distinct reference answer, with the first row that has it."""
    first_row: dict[str, int] = {}
    for row in read_rows(path, rows):
        try:
            first_row.setdefault(_as_task(row, rows, needs_answer=True)["answer"], row.number)
        except BadRow as bad:
            raise bad.at(path, row.number) from None
    return first_row


def _as_task(row: Row, rows: Rows, needs_answer: bool) -> Json:
    """Shape a row as a task. A closing assistant turn is never shown: it is the answer, unless one is given."""
    task = row.values
    reply: Json = {}
    while task["messages"][-1]["role"] == "assistant":
        reply = {**task["messages"].pop(), **reply}
    if not is_blank(reply.get("content")):
        task.setdefault("answer", reply["content"])
    if "tool_calls" in reply:
        task.setdefault("tool_calls", reply["tool_calls"])
    if needs_answer and "answer" not in task:
        raise _no_answer(row, rows)
    return task


def read_examples(path: Path, rows: Rows) -> tuple[Kind, Iterator[Json]]:
    return as_examples(read_rows(path, rows), rows)


def as_examples(source: Iterator[Row], rows: Rows) -> tuple[Kind, Iterator[Json]]:
    """Shape rows as training examples. The first row decides the kind, and every other must be of it."""
    first = next(source)
    kind = _kind(first, rows)

    def as_example(row: Row) -> Json:
        example = row.values
        messages = example["messages"]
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
    if not rows.answer_column and "chosen" in row.cells and "rejected" in row.cells:
        return "preference"
    if rows.answer_column or {"answer", "completion"} & row.cells.keys():
        return "sft"
    if "chosen" in row.cells or "rejected" in row.cells:
        return "preference"
    return "sft" if row.values["messages"][-1]["role"] == "assistant" else "prompts"


def _check_pair(row: Row) -> None:
    for side in ("chosen", "rejected"):
        if side not in row.cells:
            raise missing_column(side, row.cells, "name the two replies' columns chosen and rejected")
        if side not in row.values:
            raise BadRow(f"{side!r} is blank", "fill it in, or remove the row")


def _no_answer(row: Row, rows: Rows) -> BadRow:
    if rows.answer_column or {"answer", "completion", "messages"} & row.cells.keys():
        return BadRow("the answer is blank", "fill it in, or remove the row")
    return missing_column("answer", row.cells, "name the column with --answer-column")


def missing_column(name: str, cells: Json, fix: str) -> BadRow:
    found = ", ".join(column[:60] for column in itertools.islice(cells, 50))
    return BadRow(f"there is no column {name!r}; the columns found are {found}", fix)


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


def read_rows(path: Path, rows: Rows) -> Iterator[Row]:
    flags = {"prompt": rows.prompt_column, "answer": rows.answer_column, "id": rows.id_column}
    named = {role: column_name(name) for role, name in {**flags, "cluster": rows.cluster_column}.items() if name}
    try:
        system = clean_text(rows.system or "").removeprefix("\ufeff").strip()
    except BadRow as bad:
        raise Refusal("E_REFUSAL", "the system prompt is not UTF-8 text", "save it as UTF-8") from bad
    for number, cells in read_table(path, {*_OWN, *_REPLIES, *named.values()}):
        try:
            values = _values(cells, named, system)
        except BadRow as bad:
            raise bad.at(path, number) from None
        yield Row(path, number, cells, values)


def _renamed(cells: Json, named: dict[str, str]) -> Json:
    """Put the columns that flags name in their roles. One that they displace is kept as `original_NAME`."""
    displaced = {*named, *(["messages"] if "prompt" in named else []), *(_REPLIES if "answer" in named else [])}
    used = named.values()
    renamed = {f"original_{name}" if name in displaced else name: cells[name] for name in cells if name not in used}
    for role, name in named.items():
        if name not in cells:
            raise missing_column(name, cells, f"name one of them with --{role}-column")
        renamed["messages" if (role, name) == ("prompt", "messages") else role] = cells[name]
    return renamed


def _values(cells: Json, named: dict[str, str], system: str) -> Json:
    renamed = _renamed(cells, named) if named else cells
    values = {name: cell for name, cell in renamed.items() if not _is_absent(name, cell)}
    messages = _prompt(values)
    for side in ("chosen", "rejected"):
        if isinstance(values.get(side), list):
            messages = _take_reply(values, side, messages)
    if not any(turn["role"] == "user" and not is_blank(turn["content"]) for turn in messages):
        if "prompt" in renamed or "messages" in renamed:
            raise BadRow("the prompt is blank, or has no user turn", "fill it in, or remove the row")
        raise missing_column("prompt", cells, "name the column with --prompt-column")
    if (completion := values.pop("completion", None)) is not None:
        if _is_chat(completion):
            messages += read_messages(completion, "completion")
        else:
            messages.append({"role": "assistant", "content": as_text(completion)})
    if system:
        own = itertools.dropwhile(lambda turn: turn["role"] in ("system", "developer"), messages)
        messages = [{"role": "system", "content": system}, *own]
    values["messages"] = messages
    if "answer" in values:
        values["answer"] = as_text(values["answer"])
    for name in ("id", "cluster"):
        if name in values:
            values[name] = as_text(values[name]).strip()
    if "tools" in values and (tools := read_tools(values.pop("tools"))):
        values["tools"] = tools
    return values


def _is_absent(name: str, cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else not cell and name in ("messages", "prompt")


def _prompt(values: Json) -> list[Json]:
    prompt = values.pop("prompt", None)
    if "messages" in values:
        if prompt is not None:
            values["original_prompt"] = prompt
        return read_messages(values["messages"], "messages")
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return [] if prompt is None else read_messages(prompt, "prompt")


def _take_reply(values: Json, side: str, prompt: list[Json]) -> list[Json]:
    """Turn a side that is given as messages into text, and return the prompt, which it may repeat."""
    *before, reply = read_messages(values[side], side) or [{}]
    if reply.get("role") != "assistant" or "tool_calls" in reply or is_blank(reply["content"]):
        raise BadRow(f"{side!r} does not end with an assistant turn of text", "end it with the reply to compare")
    if before and (before != prompt if side == "rejected" else before[-1]["role"] == "assistant"):
        raise BadRow("'chosen' and 'rejected' differ before their last turn", "keep one prompt and two last replies")
    values[side] = reply["content"]
    return before or prompt


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, dict) and "role" in turn for turn in value)
