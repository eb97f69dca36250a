"""Fitting a grader, and the column flags, to a user's file."""

from pathlib import Path

import attrs

from monte_core.api import Choice, GraderPin, Refusal, Rows
from monte_core.catalog.cells import BadRow
from monte_core.catalog.graders import pin_grader
from monte_core.catalog.rows import read_answers
from monte_core.catalog.site import Site
from monte_core.catalog.tables import read_table

_PROMPTS = {"prompt", "messages"}
_ANSWERS = {"answer", "completion", "chosen", "messages"}
_LIKE_PROMPTS = {"text", "question", "input", "instruction", "query", "sentence", "message", "problem", "body"}
_LIKE_ANSWERS = {"category", "label", "intent", "class", "queue", "output", "response", "target", "solution"}


def pin_for_file(site: Site, grader: Choice, path: Path, rows: Rows) -> GraderPin:
    """A refusal that quotes one of the file's answers gets that answer's row."""
    first_row: dict[str, int] = {}

    def answers() -> list[str]:
        first_row.update(read_answers(path, rows))
        return sorted(first_row)

    try:
        return pin_grader(site, grader, answers)
    except Refusal as refusal:
        for answer, number in first_row.items():
            if refusal.cause.startswith(" ".join(f"the answer {answer[:80]!r}".split())):
                raise BadRow(refusal.cause, refusal.fix).at(path, number) from refusal
        raise


def guess_columns(path: Path, rows: Rows) -> Rows:
    """Name the prompt and answer columns that the user did not, where exactly one column looks the part."""
    _, cells = next(read_table(path, _PROMPTS | _ANSWERS | _LIKE_PROMPTS | _LIKE_ANSWERS))

    def only(usual: set[str], alike: set[str]) -> str | None:
        found = alike & cells.keys()
        return found.pop() if len(found) == 1 and not usual & cells.keys() else None

    return attrs.evolve(
        rows,
        prompt_column=rows.prompt_column or only(_PROMPTS, _LIKE_PROMPTS),
        answer_column=rows.answer_column or only(_ANSWERS, _LIKE_ANSWERS),
    )
