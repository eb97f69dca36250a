"""From a file's cells to the one row type: the flags first, then the layouts, then monte's own columns."""

import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import attrs

from monte_core.api import Json, Refusal, Rows
from monte_core.tables import layouts, options
from monte_core.tables.cells import BadRow, as_text, clean_text, column_name, is_blank, missing_column
from monte_core.tables.chats import is_context, read_messages, read_tools
from monte_core.tables.formats import GRIDS, read_table
from monte_core.tables.layouts import Draft
from monte_core.tables.references import Listed, read_answer
from monte_core.tables.structures import structured

_REPLIES = ("completion", "chosen", "rejected")
KNOWN = layouts.NAMES | {"id", "prompt", "messages", "answer", "cluster", "tools", *_REPLIES}
"""The names by which a header is found."""


@attrs.define
class Row:
    path: Path
    number: int
    cells: Json
    """As the file has them, blank ones included."""
    columns: Collection[str]
    """Their names once the flags and the layout are applied."""
    values: Json
    """`messages`, and whichever of `id`, `answer`, `cluster`, `tools` and the other columns are not blank."""
    layouts: list[str]
    shown: list[str]
    """The other columns that the model gets to see."""
    only_context: bool = False
    """It closes with an assistant turn, and all of those have the weight 0."""


def read_rows(path: Path, rows: Rows) -> Iterator[Row]:
    flags, typed = _Flags.of(rows), path.suffix.lower() not in GRIDS
    countings: Collection[str] | None = None
    # A row of JSON may leave a blank cell out, so only the whole file can lack a column.
    unmet = {**dict.fromkeys(flags.inputs, "--input-column"), **dict.fromkeys(flags.hidden, "--grader-column")}
    for number, cells in read_table(path, flags.known):
        unmet = unmet and {name: flag for name, flag in unmet.items() if name not in cells}
        try:
            draft = flags.draft(cells)
            if countings is None:
                countings = _countings(path, flags) if options.is_multiple_choice(draft) else ()
            if countings:
                options.letter_options(draft, countings, asked=bool(rows.choices_from))
            values = _values(draft, cells, flags, typed=typed)
        except BadRow as bad:
            raise bad.at(path, number) from None
        form = "chat messages" if "messages" in draft.cells else "plain columns"
        row = Row(path, number, cells, draft.cells.keys(), values, draft.layouts or [form], draft.shown)
        if is_context(values["messages"][-1]):
            _trim_context(row)
        yield row
    for name, flag in unmet.items():
        raise missing_column(name, cells, f"name one of them with {flag}").at(path, number)


@attrs.frozen(kw_only=True)
class _Flags:
    rows: Rows
    named: dict[str, str]
    """The column that a flag names, by its role."""
    inputs: list[str]
    hidden: list[str]
    system: str

    @classmethod
    def of(cls, rows: Rows) -> "_Flags":
        if rows.choices_from not in (None, *options.COUNTINGS):
            raise Refusal("E_REFUSAL", f"--choices-from cannot be {rows.choices_from!r}", "give 0, 1 or text")
        try:
            system = clean_text(rows.system or "").removeprefix("\ufeff").strip()
        except BadRow as bad:
            raise Refusal("E_REFUSAL", "the system prompt is not UTF-8 text", "save it as UTF-8") from bad
        roles = {"prompt": rows.prompt_column, "answer": rows.answer_column, "id": rows.id_column}
        named = {role: column_name(name) for role, name in {**roles, "cluster": rows.cluster_column}.items() if name}
        inputs, hidden = (list(map(column_name, names)) for names in (rows.input_columns, rows.grader_columns))
        return cls(rows=rows, named=named, inputs=inputs, hidden=hidden, system=system)

    @property
    def known(self) -> Collection[str]:
        return KNOWN.union(self.named.values(), self.inputs)

    def draft(self, cells: Json) -> Draft:
        draft = Draft(self._renamed(cells) if self.named or self.hidden else dict(cells))
        draft.asked_by = self.named.get("prompt", "prompt")
        inputs = [as_text(cell) for name in self.inputs if not is_blank(cell := draft.cells.pop(name, None))]
        layouts.convert(draft)
        if inputs:
            if not isinstance(draft.cells.get("prompt", ""), str) or "messages" in draft.cells:
                raise BadRow("--input-column cannot join a conversation", "drop it, or name a --prompt-column of text")
            if draft.text("prompt"):
                draft.cells["prompt"] = "\n\n".join([draft.cells["prompt"], *inputs])
        return draft

    def _renamed(self, cells: Json) -> Json:
        """Put the columns that flags name in their roles. One that they displace is kept as `original_NAME`."""
        named = self.named
        displaced = {*named, *(["messages"] if "prompt" in named else []), *(_REPLIES if "answer" in named else [])}
        displaced.update(self.hidden)
        used = named.values()
        renamed = {f"original_{name}" if name in displaced else name: cells[name] for name in cells if name not in used}
        for role, name in named.items():
            if name not in cells:
                raise missing_column(name, cells, f"name one of them with --{role}-column")
            renamed["messages" if (role, name) == ("prompt", "messages") else role] = cells[name]
        return renamed


def _countings(path: Path, flags: _Flags) -> Collection[str]:
    """Return the ways to read a multiple-choice key that fit every row."""
    if flags.rows.choices_from:
        return [flags.rows.choices_from]
    countings: Collection[str] = options.COUNTINGS
    for number, cells in read_table(path, flags.known):
        try:
            countings = options.narrowed(countings, flags.draft(cells))
        except BadRow as bad:
            raise bad.at(path, number) from None
        if len(countings) == 1:
            break
    return countings


def _values(draft: Draft, cells: Json, flags: _Flags, *, typed: bool) -> Json:
    values = {name: cell for name, cell in draft.cells.items() if not _is_absent(name, cell)}
    messages = _prompt(values, draft.asked_by)
    for side in ("chosen", "rejected"):
        if side in values and (turns := _as_turns(values[side], typed=typed)) is not None:
            messages = _take_reply(values, side, turns, messages)
    if not any(turn["role"] == "user" and not is_blank(turn["content"]) for turn in messages):
        if "prompt" in draft.cells or "messages" in draft.cells or messages:
            raise BadRow("the prompt is blank, or has no user turn", "fill it in, or remove the row")
        raise missing_column("prompt", cells, "name the column with --prompt-column")
    if (completion := values.pop("completion", None)) is not None:
        if _is_chat(completion):
            messages += read_messages(completion, "completion")
        else:
            messages.append({"role": "assistant", "content": as_text(completion)})
    values["messages"] = _with_system(messages, draft, flags.system)
    if "answer" in values:
        values["answer"] = answer = read_answer(values["answer"], typed=typed)
        if flags.rows.first_answer and isinstance(answer, Listed):
            values["answer"] = next(iter(answer.texts), "")
            if len(answer.texts) > 1:
                values[layouts.ACCEPTED] = answer.texts
    for name in ("id", "cluster"):
        if name in values:
            values[name] = as_text(values[name]).strip()
    if "tools" in values and (tools := read_tools(values.pop("tools"))):
        values["tools"] = tools
    return values


def _with_system(messages: list[Json], draft: Draft, for_all: str) -> list[Json]:
    """Give a row the system prompt of the flags, or else keep its own turn, or else take that of its column."""
    if for_all:
        own = itertools.dropwhile(lambda turn: turn["role"] in ("system", "developer"), messages)
        return [{"role": "system", "content": for_all}, *own]
    for name in layouts.SYSTEMS:
        if name in draft.cells and (text := draft.text(name).strip()):
            if messages[0]["role"] not in ("system", "developer"):
                messages = [{"role": "system", "content": text}, *messages]
            if messages[0]["content"].strip() == text:
                draft.shown.append(name)
    return messages


def _trim_context(row: Row) -> None:
    """End a conversation at its last assistant turn that counts, unless a column gives the answer."""
    messages = row.values["messages"]
    if "answer" not in row.values and "chosen" not in row.values:
        asked = next(at for at, turn in enumerate(messages) if turn["role"] == "user")
        replies = [at for at, turn in enumerate(messages) if turn["role"] == "assistant" and not is_context(turn)]
        row.only_context = not replies or replies[-1] < asked
        if not row.only_context:
            del messages[replies[-1] + 1 :]


def _is_absent(name: str, cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else not cell and name in ("messages", "prompt")


def _prompt(values: Json, column: str) -> list[Json]:
    prompt = values.pop("prompt", None)
    if "messages" in values:
        if prompt is not None:
            values["original_prompt"] = prompt
        return read_messages(values["messages"], column if column != "prompt" else "messages")
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return [] if prompt is None else read_messages(prompt, "prompt")


def _as_turns(cell: Any, *, typed: bool) -> list[Any] | None:
    """Return a side of a pair as turns, if it is given as a conversation or as one turn."""
    value = cell if typed else structured(cell)
    turns = [value] if isinstance(value, dict) else value
    return turns if isinstance(cell, list) or _is_chat(turns) else None


def _take_reply(values: Json, side: str, turns: list[Any], prompt: list[Json]) -> list[Json]:
    """Turn a side that is given as messages into text, and return the prompt, which it may repeat."""
    *before, reply = read_messages(turns, side) or [{}]
    if reply.get("role") != "assistant" or "tool_calls" in reply or is_blank(reply["content"]):
        raise BadRow(f"{side!r} does not end with an assistant turn of text", "end it with the reply to compare")
    if before and (before != prompt if side == "rejected" else before[-1]["role"] == "assistant"):
        raise BadRow("'chosen' and 'rejected' differ before their last turn", "keep one prompt and two last replies")
    values[side] = reply["content"]
    return before or prompt


def _is_chat(value: Any) -> bool:
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(
        isinstance(one, dict) and ("role" in one or {"from", "value"} <= one.keys()) for one in turns
    )
