"""The usual layouts of a file. Each converter rewrites a row's cells into monte's own columns.

A column that only joins the prompt stays in the row as well, for a grader file that reads it.
"""

import itertools
import re
from collections.abc import Callable, Collection
from typing import Any

import attrs

from monte_core.api import Json
from monte_core.tables.cells import BadRow, as_text, clean_cell, is_blank
from monte_core.tables.structures import structured

ACCEPTED = "accepted_answers"
INPUTS = ("input", "context", "passage")
SYSTEMS = ("system", "system_prompt")

_PROMPTS = ("instruction", "question", "question_stem")
# Beside one of these, a question may be only half of the prompt.
_ALSO_ASKING = ("text", "query", "sentence", "message", "problem", "body")
_CHATS = ("conversations", "conversation")
_ANSWERS = ("output", "response", "answers", "answerkey", "answer_key")
_SIDES = {"preferred_output": "chosen", "non_preferred_output": "rejected"}
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")
_TRANSCRIPT = re.compile(r"\s*Human:")

NAMES = frozenset({*_PROMPTS, *_CHATS, *_ANSWERS, *_SIDES})
"""The columns by which a layout's header is known."""
IN_A_PROMPT = frozenset({*_PROMPTS, *INPUTS, "history", "choices", "options"})
_TRIGGERS = NAMES | {*INPUTS, "chosen", "functions"}


@attrs.define
class Draft:
    """A row on its way to monte's own columns."""

    cells: Json
    asked_by: str = "prompt"
    """The column that the prompt came from."""
    guessed: bool = False
    """A layout found the prompt, which neither a flag nor monte's own columns gave."""
    layouts: list[str] = attrs.field(factory=list)
    shown: list[str] = attrs.field(factory=list)
    """The other columns that the model gets to see."""

    def text(self, column: str) -> str:
        return "" if is_blank(cell := self.cells.get(column)) else as_text(cell)


def convert(row: Draft) -> None:
    if row.asked_by in _PROMPTS or not _TRIGGERS.isdisjoint(row.cells):
        row.layouts += filter(None, [converter(row) for converter in _CONVERTERS])


def supplies_prompt(cells: Json) -> bool:
    """Say whether a layout finds the prompt in a row that has no column of monte's own for it."""
    whole_chats = "chosen" in cells and (_is_transcript(cells["chosen"]) or isinstance(cells["chosen"], list))
    return whole_chats or bool(_prompt_column(cells) or _first(cells, (*_CHATS, *_SIDES)))


def supplies_answer(cells: Json) -> bool:
    if "prompt" in cells or not supplies_prompt(cells):
        return isinstance(structured(cells.get("answers")), list | dict)
    return any(name in cells for name in (*_ANSWERS, *_CHATS, *_SIDES))


def _first(cells: Json, names: Collection[str]) -> str | None:
    return next((name for name in names if name in cells), None)


def _prompt_column(cells: Json) -> str | None:
    name = _first(cells, _PROMPTS)
    return None if name == "question" and _first(cells, _ALSO_ASKING) else name


def _has_prompt(row: Draft) -> bool:
    return "prompt" in row.cells or "messages" in row.cells


def _openai_pair(row: Draft) -> str | None:
    if _has_prompt(row) or not _first(row.cells, _SIDES):
        return None
    request = structured(row.cells.pop("input", None))
    if not isinstance(request, dict) or "messages" not in request:
        raise BadRow("'input' holds no messages", 'write it like {"messages": [{"role": "user", "content": "..."}]}')
    row.cells.update({name: clean_cell(cell) for name, cell in request.items()})
    for name, side in _SIDES.items():
        if not isinstance(reply := structured(row.cells.pop(name, None)), list | dict):
            raise BadRow(f"{name!r} holds no reply", 'write it like [{"role": "assistant", "content": "..."}]')
        row.cells[side] = reply
    return "OpenAI preference pairs"


def _sharegpt(row: Draft) -> str | None:
    if _has_prompt(row) or not (name := _first(row.cells, _CHATS)):
        return None
    row.cells["messages"], row.asked_by = row.cells.pop(name), name
    return "ShareGPT"


def _older_functions(row: Draft) -> str | None:
    if "messages" not in row.cells or row.text("tools") or not isinstance(structured(row.cells.get("functions")), list):
        return None
    row.cells["tools"] = row.cells.pop("functions")
    return "OpenAI's older function calls"


def _transcripts(row: Draft) -> str | None:
    if "chosen" not in row.cells or "messages" in row.cells:
        return None
    if _is_transcript(prompt := row.text("prompt")) and prompt.rstrip().endswith("\n\nAssistant:"):
        row.cells["prompt"] = _turns(prompt)[:-1]
        row.cells.update({side: row.text(side).strip() for side in _SIDES.values() if side in row.cells})
    elif not row.text("prompt") and any(_is_transcript(row.cells.get(side)) for side in _SIDES.values()):
        for side in _SIDES.values():
            if not _is_transcript(row.cells.get(side)):
                raise BadRow(f"{side!r} is not a transcript", "begin it with Human:, as the other side begins")
            row.cells[side] = _turns(row.cells[side])
    else:
        return None
    return "Anthropic HH"


def _is_transcript(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TRANSCRIPT.match(cell))


def _turns(transcript: str) -> list[Json]:
    _, *parts = _SPEAKER.split(transcript)
    # A speaker's name sometimes recurs inside one reply.
    runs = itertools.groupby(zip(parts[::2], parts[1::2], strict=True), key=lambda part: part[0])
    return [
        {"role": "user" if speaker == "Human" else "assistant", "content": "\n\n".join(said.strip() for _, said in run)}
        for speaker, run in runs
    ]


def _named_otherwise(row: Draft) -> str | None:
    """Read Alpaca, Dolly, SQuAD and any `question` column."""
    if _has_prompt(row) or not (name := _prompt_column(row.cells)):
        return None
    row.cells["prompt"], row.asked_by, row.guessed = row.cells.pop(name), name, True
    answer = None if _first(row.cells, ("answer", "completion", "chosen")) else _first(row.cells, _ANSWERS)
    if answer and answer != "answers":
        row.cells["answer"] = row.cells.pop(answer)
    if name == "instruction":
        return "Dolly" if answer == "response" else "Alpaca"
    return "questions"


def _listed_answers(row: Draft) -> str | None:
    if "answers" not in row.cells or _first(row.cells, ("answer", "completion", "chosen", "messages")):
        return None
    answers = structured(row.cells["answers"])
    if row.guessed:
        del row.cells["answers"]
    elif not isinstance(answers, list | dict):
        return None
    if isinstance(answers, dict):
        texts = answers.get("text")
    elif isinstance(answers, list) and any(isinstance(one, dict) for one in answers):
        texts = [one.get("text") if isinstance(one, dict) else None for one in answers]
    else:
        row.cells["answer"] = answers
        return None
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        if not row.guessed:
            return None
        raise BadRow("'answers' holds no list of texts", 'write it like {"text": ["..."]}, or as a plain list')
    row.cells["answer"] = next(iter(texts), "")
    if len(accepted := list(dict.fromkeys(texts))) > 1:
        row.cells[ACCEPTED] = accepted
    return "SQuAD"


def _inputs(row: Draft) -> None:
    """Join an instruction with what follows it, and a question with the passage that it is about."""
    if not isinstance(prompt := row.cells.get("prompt"), str):
        return
    if row.asked_by not in _PROMPTS:
        # A split has joined these already.
        row.shown += [name for name in (*INPUTS, "question") if row.text(name) and row.text(name) in prompt]
        return
    names = [name for name in (*INPUTS, "question") if row.text(name)]
    row.shown += names
    texts = list(map(row.text, names))
    parts = [prompt, *texts] if row.asked_by == "instruction" else [*texts, prompt]
    if row.asked_by == "instruction" or prompt.strip():
        row.cells["prompt"] = "\n\n".join(part for part in parts if part.strip())


def _history(row: Draft) -> None:
    """Put the earlier exchanges of an Alpaca row before its instruction."""
    if row.asked_by != "instruction" or not row.guessed or not (history := structured(row.cells.pop("history", None))):
        return
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise BadRow("'history' is not a list of pairs", 'write it like [["an instruction", "its reply"]]')
    said = [*itertools.chain.from_iterable(history), row.cells["prompt"]]
    row.cells["prompt"] = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]


_CONVERTERS: tuple[Callable[[Draft], str | None], ...] = (
    _openai_pair,
    _sharegpt,
    _older_functions,
    _transcripts,
    _named_otherwise,
    _listed_answers,
    _inputs,
    _history,
)
