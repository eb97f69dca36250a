"""Fitting a grader, and the column flags, to a user's file."""

from pathlib import Path

import attrs

from monte_core.api import BadReference, Choice, GraderPin, Rows
from monte_core.context import Context
from monte_core.hosting.graders import pin_grader
from monte_core.tables.cells import BadRow
from monte_core.tables.formats import read_table
from monte_core.tables.rows import read_answers

PROMPTS = {"prompt", "messages"}
ANSWERS = {"answer", "completion", "chosen", "messages"}
LIKE_PROMPTS = {"text", "question", "input", "instruction", "query", "sentence", "message", "problem", "body"}
LIKE_ANSWERS = {"category", "label", "intent", "class", "queue", "output", "response", "target", "solution"}


def pin_for_file(context: Context, grader: Choice, path: Path, rows: Rows) -> GraderPin:
    """Pin a grader to a file's answers. One that it cannot take is refused with its row."""
    first_row: dict[str, int] = {}

    def answers() -> list[str]:
        first_row.update(read_answers(path, rows))
        return sorted(first_row)

    try:
        return pin_grader(context, grader, answers)
    except BadReference as bad:
        if bad.answer not in first_row:
            raise
        raise BadRow(bad.cause, bad.fix).at(path, first_row[bad.answer]) from bad


def guess_columns(path: Path, rows: Rows) -> Rows:
    """Name the prompt and answer columns that the user did not, where exactly one column looks the part."""
    _, cells = next(read_table(path, PROMPTS | ANSWERS | LIKE_PROMPTS | LIKE_ANSWERS))

    def only(usual: set[str], alike: set[str]) -> str | None:
        found = alike & cells.keys()
        return found.pop() if len(found) == 1 and not usual & cells.keys() else None

    return attrs.evolve(
        rows,
        prompt_column=rows.prompt_column or only(PROMPTS, LIKE_PROMPTS),
        answer_column=rows.answer_column or only(ANSWERS, LIKE_ANSWERS),
    )
