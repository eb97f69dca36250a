"""Writing rows for other programs. A model's or a user's text can hold anything, and must stay text."""

import csv
import json
import re
from collections.abc import Iterable
from typing import TextIO

from monte_core.api import Json
from monte_core.tables.control_codes import inert

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|\t")


def _cell(value: object) -> object:
    """Return a value as a CSV cell that neither a spreadsheet nor a terminal will run."""
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + inert(value)


def write_rows(rows: Iterable[Json], form: str, file: TextIO) -> int:
    """Write rows that have the same keys as `csv` or `jsonl`, and count them."""
    writer, written = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"), 0
    for written, row in enumerate(rows, 1):
        if form == "jsonl":
            file.write(json.dumps(row) + "\n")
            continue
        if written == 1:
            writer.writerow(map(_cell, row))
        writer.writerow(map(_cell, row.values()))
    return written
