"""Fitting a grader, and the column flags, to a user's file."""

from pathlib import Path

import attrs

from monte_core.api import BadReference, Choice, GraderInfo, GraderPin, Json, Rows
from monte_core.context import Context
from monte_core.hosting.graders import chosen_grader, grader_file, grader_name, pin_grader
from monte_core.tables import layouts, options
from monte_core.tables.cells import BadRow
from monte_core.tables.columns import KNOWN
from monte_core.tables.formats import read_table
from monte_core.tables.references import Compares
from monte_core.tables.rows import read_answers

PROMPTS = {"prompt", "messages"}
ANSWERS = {"answer", "completion", "chosen", "messages"}
LIKE_PROMPTS = {"text", "question", "input", "instruction", "query", "sentence", "message", "problem", "body"}
LIKE_ANSWERS = {"category", "label", "intent", "class", "queue", "output", "response", "target", "solution"}
_COMPARES: dict[str, Compares] = {
    "letters": "letters",
    "text": "text",
    "json": "values",
    "sets": "values",
    "calls": "calls",
}


def pin_for_file(context: Context, grader: Choice, path: Path, rows: Rows) -> GraderPin:
    """Pin a grader to a file's answers. One that it cannot take is refused with its row."""
    first_row: dict[str, int] = {}

    def answers() -> list[str]:
        compares = what_it_compares(context, grader_name(context, grader), chosen_grader(context, grader).info)
        first_row.update(read_answers(path, rows, compares))
        return sorted(first_row)

    try:
        return pin_grader(context, grader, answers)
    except BadReference as bad:
        if bad.answer not in first_row:
            raise
        raise BadRow(bad.cause, bad.fix).at(path, first_row[bad.answer]) from bad


def needs_answer(context: Context, grader: Choice) -> bool:
    return not grader_file(grader) and chosen_grader(context, grader).info.needs_answer


def what_it_compares(context: Context, name: str, info: GraderInfo) -> Compares:
    """Say what a grader compares a reply with. One that needs no reference takes the rows as they are."""
    purposes = context.registry.declared("grader", name).purposes if info.needs_answer else ()
    return next((compares for purpose, compares in _COMPARES.items() if purpose in purposes), None)


def open_roles(cells: Json, rows: Rows) -> tuple[bool, bool]:
    """Say whether the prompt, and the answer, is given by no flag, no column of monte's own and no layout."""
    has_prompt = rows.prompt_column or PROMPTS & cells.keys()
    by_layout = not has_prompt and layouts.supplies_prompt(cells)
    has_answer = bool(rows.answer_column or ANSWERS & cells.keys())
    if not has_answer and not rows.prompt_column:
        has_answer = layouts.supplies_answer(cells) or (by_layout and options.supplies_key(cells))
    return not (has_prompt or by_layout), not has_answer


def guess_columns(path: Path, rows: Rows) -> Rows:
    """Name the prompt and answer columns that the user did not, where exactly one column looks the part."""
    _, cells = next(read_table(path, KNOWN | LIKE_PROMPTS | LIKE_ANSWERS))
    no_prompt, no_answer = open_roles(cells, rows)

    def only(alike: set[str]) -> str | None:
        found = alike & cells.keys()
        return found.pop() if len(found) == 1 else None

    return attrs.evolve(
        rows,
        prompt_column=only(LIKE_PROMPTS) if no_prompt else rows.prompt_column,
        answer_column=only(LIKE_ANSWERS) if no_answer else rows.answer_column,
    )
