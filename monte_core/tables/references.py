"""A task's reference, which depends on what its grader compares: text, a letter, a whole value or calls."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from monte_core.api import Answer, Json, Task, split_thinking
from monte_core.api._grading import ACCEPTED_FIELD
from monte_core.tables.cells import BadRow, as_text, is_blank
from monte_core.tables.chats import arguments_of, is_context, without_weights
from monte_core.tables.layouts import ACCEPTED
from monte_core.tables.options import letter_of
from monte_core.tables.structures import structured

Compares = Literal["text", "letters", "values", "calls"] | None
"""None is a grader of which nothing is known. It gets lists and calls as the row has them."""

_BETWEEN_LABELS = re.compile(r"[,;|]")


class Listed(str):
    """An answer that is a plain list, as its JSON text."""

    __slots__ = ("items",)
    items: list[Any]

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(as_text(item) for item in self.items if as_text(item).strip()))


def read_answer(cell: Any, *, typed: bool) -> str:
    """Return an answer cell as text. Where a file's cells are not `typed`, a list of texts is known by its spelling."""
    if isinstance(cell, str) and (typed or "[" not in cell):
        return cell
    items = cell if typed else structured(cell)
    plain = str | int | float if items is cell else str
    if not isinstance(items, list) or not all(isinstance(item, plain) for item in items):
        return as_text(cell)
    listed = Listed(as_text(cell))
    listed.items = items
    return listed


def accepted_in(row: Json) -> list[str]:
    """List the answers that are right for a row that has one, without building its `Task`."""
    return row.get(ACCEPTED_FIELD) or [row["answer"]]


def take_reference(task: Json, compares: Compares) -> None:
    """Move a row's closing assistant turns, which the model is never shown, into its reference."""
    messages = task["messages"]
    if compares == "calls" and "answer" not in task and (at := last_call(messages)) is not None:
        task["answer"], messages = calls_as_text(messages[at]["tool_calls"]), messages[:at]
    reply: Json = {}
    while messages[-1]["role"] == "assistant":
        turn = messages.pop()
        reply = reply if is_context(turn) else {**turn, **reply}
    task["messages"] = without_weights(messages)
    if "tool_calls" in reply:
        if compares and "answer" not in task:
            raise BadRow("the reference is a call of a tool, which this grader cannot compare", "use --grader tool")
        task.setdefault("tool_calls", reply["tool_calls"])
    if not is_blank(reply.get("content")):
        task.setdefault("answer", reply["content"])
    if "answer" in task:
        _fit_answer(task, compares)


def _fit_answer(task: Json, compares: Compares) -> None:
    answer = task.pop("answer")
    if type(answer) is str and compares != "letters" and ACCEPTED not in task:
        if (answer := split_thinking(answer)[1]).strip():
            task["answer"] = answer
        return
    answers = [answer]
    if compares in ("text", "letters"):
        others = read_answer(task[ACCEPTED], typed=False) if ACCEPTED in task else None
        answers = answer.texts if isinstance(answer, Listed) else answers
        if isinstance(others, Listed):
            answers += others.texts
            del task[ACCEPTED]
    answers = [one if isinstance(one, Listed) else split_thinking(one)[1] for one in answers]
    if compares == "letters":
        answers = [letter_of(one, Task(id="", messages=task["messages"]).prompt) for one in answers]
    if answers := [one for one in dict.fromkeys(answers) if one.strip()]:
        task["answer"] = answers[0]
    if len(answers) > 1:
        task[ACCEPTED_FIELD] = answers


def last_call(messages: list[Json]) -> int | None:
    """Find the last turn that calls a tool in answer to the last user turn."""
    for at, turn in reversed(list(enumerate(messages))):
        if turn["role"] == "user":
            break
        if turn.get("tool_calls") and not is_context(turn):
            return at
    return None


def calls_as_text(calls: list[Json]) -> str:
    """Write calls as most chat templates do, so that a reference is itself a right reply."""
    plain = ({"name": call["function"]["name"], "arguments": arguments_of(call)} for call in calls)
    return "\n".join(f"<tool_call>{json.dumps(call, ensure_ascii=False)}</tool_call>" for call in plain)


def said(turn: Json) -> str:
    """Write a turn as text, with any calls after it."""
    return "\n".join(filter(None, [turn["content"], calls_as_text(turn.get("tool_calls") or [])]))


def answer_as_text(answer: Answer) -> str:
    return said({"content": answer.text.strip(), "tool_calls": answer.tool_calls})


def labels_in(answer: str) -> list[str]:
    """Split an answer as if it were a set of labels."""
    items = answer.texts if isinstance(answer, Listed) else structured(answer)
    pieces = map(as_text, items) if isinstance(items, list) else _BETWEEN_LABELS.split(answer)
    return [piece.strip().casefold() for piece in pieces if piece.strip()]


def are_sets(answers: Iterable[str]) -> bool:
    """Say whether answers combine labels freely: two labels each turn up in several sets, and in several places."""
    sets, places = defaultdict(set), defaultdict(set)
    for labels in map(labels_in, answers):
        for at, label in enumerate(labels):
            sets[label].add(frozenset(labels))
            places[label].add(at if len(labels) > 1 else None)
    return sum(len(sets[label]) > 1 and len(places[label]) > 1 for label in sets) > 1
