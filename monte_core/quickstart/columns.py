"""Finding the prompts and the answers among columns whose names do not say."""

import itertools
import re
from pathlib import Path

import attrs

from monte_core.api import Refusal, Rows
from monte_core.catalog.fitting import ANSWERS, LIKE_ANSWERS, LIKE_PROMPTS, PROMPTS, open_roles
from monte_core.quickstart.answers import Answers
from monte_core.tables.cells import as_text, column_name
from monte_core.tables.columns import KNOWN
from monte_core.tables.formats import read_table
from monte_core.tables.layouts import IN_A_PROMPT

_LOOKED_AT = 2000
_BOOKKEEPING = re.compile(r"(.*_)?(id|idx|index|uuid)|cluster|tools|system(_prompt)?|#|unnamed:_\d+")


def infer_columns(path: Path, rows: Rows, *, needs_answer: bool) -> Rows:
    """Name the columns that `rows` and the usual names leave open, or refuse with the candidates."""
    given: tuple[str | None, ...] = (rows.prompt_column, rows.answer_column, rows.id_column, rows.cluster_column)
    given += (*rows.input_columns, *rows.grader_columns)
    named = {column_name(name) for name in given if name}
    known = KNOWN | LIKE_PROMPTS | LIKE_ANSWERS | named
    table = [cells for _, cells in itertools.islice(read_table(path, known), _LOOKED_AT)]
    no_prompt, no_answer = open_roles(table[0], rows)
    no_answer = no_answer and needs_answer
    if not (no_prompt or no_answer):
        return rows
    if not no_prompt and not rows.prompt_column and not PROMPTS & table[0].keys():
        named |= IN_A_PROMPT
    texts = {
        name: [as_text(cells.get(name) or "") for cells in table]
        for name in table[0]
        if name not in PROMPTS | ANSWERS | named and not _BOOKKEEPING.fullmatch(name)
    }
    open_columns = {name: column for name, column in texts.items() if any(column) and not _counts_rows(column)}
    if no_prompt:
        prose = [name for name, column in open_columns.items() if not _is_plainly_an_answer(column)]
        candidates = prose or list(open_columns)
        if no_answer and len(candidates) > 1:
            raise _ambiguous(path, "the prompts and which the answers", list(open_columns), "prompt", "answer")
        rows = attrs.evolve(rows, prompt_column=_the_only(path, "prompt", candidates))
    if no_answer:
        candidates = [name for name in open_columns if name != rows.prompt_column]
        rows = attrs.evolve(rows, answer_column=_the_only(path, "answer", candidates))
    return rows


def _counts_rows(column: list[str]) -> bool:
    """Say whether a column goes up by one in each row, as a ticket's number does."""
    if len(column) <= 2 or not re.fullmatch(r"[0-9]{1,18}", column[0]):
        return False
    return all(cell.lstrip("0") == str(number or "") for number, cell in enumerate(column, int(column[0])))


def _is_plainly_an_answer(column: list[str]) -> bool:
    tally = Answers.of(column)
    repeats = tally.counts is not None and 2 * len(tally.counts) <= tally.rows
    return repeats or tally.all_are("json") or tally.all_are("numbers")


def _the_only(path: Path, role: str, candidates: list[str]) -> str:
    if not candidates:
        fix = f"name it with --{role}-column" + (", or give a --grader that needs none" if role == "answer" else "")
        raise Refusal("E_REFUSAL", f"{path} has no column that could hold the {role}s", fix)
    if len(candidates) > 1:
        raise _ambiguous(path, f"the {role}s", candidates, role)
    return candidates[0]


def _ambiguous(path: Path, what: str, candidates: list[str], *roles: str) -> Refusal:
    cause = f"it is not clear which column of {path} holds {what}: {', '.join(name[:60] for name in candidates[:50])}"
    return Refusal("E_REFUSAL", cause, f"say so with {' and '.join(f'--{role}-column' for role in roles)}")
