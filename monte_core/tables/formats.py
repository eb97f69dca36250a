"""Reading a file of any supported format as numbered rows of named cells."""

import contextlib
import csv
import functools
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from monte_core.api import Json, Refusal
from monte_core.tables import cells
from monte_core.tables.cells import BadRow
from monte_core.tables.typed_formats import arrow_rows, sheets

Grid = Callable[[], Iterator[list[str]]]
Numbered = Iterator[tuple[int, Json]]

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx")

GRIDS = (".csv", ".tsv", ".xlsx")
"""The formats whose cells can hold a list or an object only as text."""

_HEADER_WITHIN = 30
# The first never occurs in text: it reads a file of one column, whose commas need no quotes.
_SEPARATORS = "\0,;\t|"
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def read_table(path: Path, known: Collection[str]) -> Numbered:
    """Yield each row that is not empty, numbered as a spreadsheet or an editor shows it.

    The header is the early row that has the most `known` column names.
    """
    suffix = path.suffix.lower()
    if not path.exists():
        raise Refusal("E_NOT_FOUND", f"there is no file {path}", "check the path")
    if suffix not in SUFFIXES:
        raise Refusal("E_REFUSAL", f"monte cannot read {path}", f"save it as one of {', '.join(SUFFIXES)}")
    try:
        if suffix in (".csv", ".tsv"):
            rows = _grid_rows(path, _best_reading(path, known), known)
        elif suffix == ".xlsx":
            rows = _workbook_rows(path, known)
        elif suffix in (".parquet", ".arrow"):
            rows = _object_rows(path, arrow_rows(path))
        else:
            rows = _object_rows(path, _json_values(path, known))
        if (first := next(rows, None)) is None:
            raise Refusal("E_REFUSAL", f"{path} has no rows", "give it named columns and at least one row")
        yield first
        yield from rows
    except OSError as error:
        raise Refusal("E_REFUSAL", f"cannot read {path}: {error.strerror or error}", "check the file") from error


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(cells.MAX_ROW + 1):
        if len(line) > cells.MAX_ROW:
            raise cells.too_large()
        yield cells.check_utf8(line)


def _best_reading(path: Path, known: Collection[str]) -> Grid:
    readings = [functools.partial(_delimited, path, separator) for separator in _SEPARATORS]
    grid = max(readings, key=lambda reading: _find_header(reading, known)[0])
    # Spaces after a separator are padding only where both the header and the first row have them.
    with contextlib.suppress(BadRow):
        top = itertools.islice(filter(any, itertools.islice(grid(), _find_header(grid, known)[1] - 1, None)), 2)
        if all(any(cell.startswith(" ") for cell in record[1:]) for record in top):
            return functools.partial(grid, padded=True)
    return grid


def _delimited(path: Path, separator: str, *, padded: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(cells.MAX_ROW)
    with _open(path) as file:
        reader = csv.reader(_lines(file), delimiter=separator, skipinitialspace=padded, strict=True)
        line = 1
        try:
            for record in reader:
                yield record
                line = reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise cells.too_large() from None
            fix = 'put the whole cell in quotes, and write each quote inside it as ""'
            raise BadRow(f"a quoted cell from line {line} does not end properly", fix) from None


def _find_header(grid: Grid, known: Collection[str]) -> tuple[tuple[int, int], int]:
    """Return the merit (known names, then filled cells) and number of the early row that is most like a header."""
    candidates = []
    try:
        filled = ((number, record) for number, record in enumerate(grid(), 1) if "".join(record).strip())
        for number, record in itertools.islice(filled, _HEADER_WITHIN):
            names = {cells.column_name(cell[:200]) for cell in record} - {""}
            candidates.append((len(names.intersection(known)), len(names), number))
    except BadRow:
        pass  # Reading on with the chosen grid reports it.
    if not candidates:
        return (0, 0), 1
    most = max(matches for matches, _, _ in candidates)
    if not most:
        widths = [width for _, width, _ in candidates]
        usual = max(widths, key=lambda width: (widths.count(width), width))
        return next(((0, usual), number) for _, width, number in candidates if width >= usual)
    best = [(width, number) for matches, width, number in candidates if matches == most]
    width, number = next((found for found in best if found[0] > 1), best[0])
    return (most, width), number


def _workbook_rows(path: Path, known: Collection[str]) -> Numbered:
    with sheets(path) as grids:
        merits = {name: _find_header(grid, known)[0] for name, grid in grids.items()}
        best = max(merits, key=merits.__getitem__)
        if len(alike := [name for name in merits if merits[name][0] == merits[best][0] > 0]) > 1:
            cause = f"{path} has rows on several sheets: {', '.join(alike)}"
            raise Refusal("E_REFUSAL", cause, "hide the sheets to leave out, or save one as a file of its own")
        yield from _grid_rows(path, grids[best], known, ragged=True)


def _grid_rows(path: Path, grid: Grid, known: Collection[str], *, ragged: bool = False) -> Numbered:
    start = _find_header(grid, known)[1]
    number = 1
    header: list[str] = []
    try:
        for record in grid():
            if number == start:
                header, names = record, [cells.column_name(cell) for cell in record]
                cells.check_distinct(filter(None, names))
                # Unnamed columns on the left are a margin or a data frame's index.
                margin = next((index for index, name in enumerate(names) if name), 0)
                needed = 0 if ragged else max((i + 1 for i, name in enumerate(names) if name in known), default=0)
            elif number > start and record != header and (joined := "".join(record)).strip():
                if len(joined) > cells.MAX_ROW:
                    raise cells.too_large()
                yield number, _name_cells(names[margin:], record[margin:], needed - margin)
            number += 1
    except BadRow as bad:
        raise bad.at(path, number) from None


def _name_cells(names: list[str], record: list[str], needed: int) -> Json:
    if len(record) == len(names) and "" not in names:
        return dict(zip(names, record, strict=True))
    pairs = list(itertools.zip_longest(names, record, fillvalue=""))
    if len(record) < needed or any(cell.strip() for name, cell in pairs if not name):
        columns = [name for name in names if name]
        cause = f"the row has {len(record)} cells, but the header names {len(columns)}: {', '.join(columns)}"
        raise BadRow(cause, "give each column a name and a cell, and quote cells that hold a separator or a line break")
    return {name: cell for name, cell in pairs if name}


def _object_rows(path: Path, values: Iterable[Any]) -> Numbered:
    number = 1
    name_of = functools.lru_cache(maxsize=1024)(lambda key: cells.column_name(cells.clean_text(key)))
    try:
        for value in values:
            if not isinstance(value, dict):
                raise BadRow("the row is not a JSON object", 'write each row like {"prompt": "...", "answer": "..."}')
            row = cells.unique([(name_of(key), cells.clean_cell(cell)) for key, cell in value.items()])
            if not all(map(cells.is_blank, row.values())):
                yield number, row
            number += 1
    except BadRow as bad:
        raise bad.at(path, number) from None
    except ValueError as error:
        raise BadRow(f"a value cannot be read: {error}", "correct or remove it").at(path, number) from None


def _json_values(path: Path, known: Collection[str]) -> Iterator[Any]:
    with _open(path) as file:
        is_array = file.read(4096).lstrip().startswith("[")
        file.seek(0)
        if not is_array and path.suffix.lower() != ".json":
            for line in _lines(file):
                yield {} if line.isspace() else cells.parse_json(line.lstrip("\ufeff"), "the line")
            return
        for value in _streamed_values(file, is_array):
            yield from [value] if is_array else _unwrapped(value, known)


def _unwrapped(value: Any, known: Collection[str]) -> list[Any]:
    """Return the rows inside a wrapper such as `{"data": [...]}`."""

    def has_columns(row: Json, names: Collection[str]) -> bool:
        return any(cells.column_name(key) in names for key in row if key != "id")

    if isinstance(value, dict) and not has_columns(value, ("prompt", "messages")):
        lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        # A wrapper's own key may be that of a column, as in {"conversations": [{"messages": ...}]}.
        if len(lists) == 1 and (has_columns(lists[0][0], known) or not has_columns(value, known)):
            return lists[0]
    return [value]


def _streamed_values(file: TextIO, is_array: bool) -> Iterator[Any]:
    """Yield the items of one JSON array, or a series of JSON values, without holding the file in memory."""
    text = file.read(1 << 16)
    position = text.index("[") + 1 if is_array else 0
    while True:
        position = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        if is_array and text.startswith("]", position):
            is_array, position = False, position + 1
            continue
        try:
            value, end = cells.DECODER.raw_decode(text, position)
        except RecursionError:
            raise cells.too_deep() from None
        except json.JSONDecodeError as error:
            rest = text[position:]
            cut_short = error.pos > len(text) - 16 or error.msg.startswith("Unterminated string")
            if cut_short and len(rest) > cells.MAX_ROW:
                raise cells.too_large() from None
            if cut_short and (more := file.read(max(1 << 16, len(rest)))):
                text, position = rest + more, 0
                continue
            if not rest and not is_array:
                return
            cells.check_utf8(text[position : error.pos + 1])
            cause = f"the row is not JSON: {error.msg}" if rest else "the file ends before its list does"
            raise BadRow(cause, "correct it, or export the file again") from None
        if len(cells.check_utf8(text[position:end])) > cells.MAX_ROW:
            raise cells.too_large()
        yield value
        position = end
