"""Reading xlsx, in a time that follows the cells with values and not the area that was formatted."""

import contextlib
import datetime
import decimal
import re
import types
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from monte_core.api import Refusal
from monte_core.tables import cells
from monte_core.tables.cells import BadRow, Grid
from monte_core.tables.typed_formats import unreadable

MAX_EXPANSION = 300
"""How many times its size a workbook may unpack to. Most are near 10."""
_SMALL = 2_000_000
"""Unpacked bytes that are read in about a second, whatever they hold."""
_BLOCK = 1 << 16
# Each is dropped only where the next states its own position, so that nothing moves.
_NO_VALUE = rb"<c [^>]*+>(?:(?<=/>)|(?:<f[^>]*+>(?:(?<=/>)|[^<]*+</f>))?(?:<v ?/>|<v></v>)?</c>)\s*+"
_BLANK_ROWS = re.compile(rb'(?:<row [^>]*+>(?:(?<=/>)|\s*+(?:%b)*</row>)\s*+(?=<row r="))+' % _NO_VALUE)
_BLANK_CELLS = re.compile(rb'(?:%b(?=<c r="|</row>))+' % _NO_VALUE)
_NUMBER_FORMAT = re.compile(r"(?P<before>[^#0?@/E]*?)(?P<whole>[#,]*0[0,]*)(\.(?P<places>0+))?(?P<after>[^#0?@/]*)")
_FORMAT_MARKUP = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].')


def announce_if_large(path: Path, say: Callable[[str], None]) -> None:
    """Say that a workbook is being read, if that may take a while."""
    if path.suffix.lower() == ".xlsx" and path.is_file():
        with unreadable(path), zipfile.ZipFile(path) as archive:
            size = _unpacked_size(path, archive)
        if size > _SMALL:
            say(f"reading {path}, which unpacks to {size / 1e6:,.0f} MB")


def _unpacked_size(path: Path, archive: zipfile.ZipFile) -> int:
    size = sum(part.file_size for part in archive.infolist())
    if size > max(_SMALL, MAX_EXPANSION * path.stat().st_size):
        cause = f"{path} unpacks to {size / 1e6:,.0f} MB, past the limit of {MAX_EXPANSION} times its size"
        raise Refusal("E_REFUSAL", cause, "save it as CSV UTF-8")
    return size


@contextlib.contextmanager
def sheets(path: Path) -> Iterator[dict[str, Grid]]:
    """Yield the rows of each visible sheet, by its name."""
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.styles.stylesheet import apply_stylesheet

    warnings.filterwarnings("ignore", module="openpyxl")
    with unreadable(path), path.open("rb") as file:
        # These are the steps of `load_workbook` that cells need. It would also scan every sheet for its size.
        book = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        _unpacked_size(path, book.archive)
        book.read_manifest()
        book.read_strings()
        book.read_workbook()
        apply_stylesheet(book.archive, book.wb)
        visible = {
            link.target: sheet.name
            for sheet, link in book.parser.find_sheets()
            if sheet.state == "visible" and link.target in book.valid_files and "chartsheet" not in link.Type
        }
        if not visible:
            raise Refusal("E_REFUSAL", f"{path} has no visible sheet", "unhide the one with the rows")
        yield {name: _sheet_rows(path, book, part) for part, name in visible.items()}


def _sheet_rows(path: Path, book: Any, part: str) -> Grid:
    """Read a sheet with openpyxl's parser, since `iter_rows` fills each gap and skips what is out of order."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import WorkSheetParser

    sheet: Any = types.SimpleNamespace(parent=book.wb)
    dates = {"epoch": book.wb.epoch, "date_formats": book.wb._date_formats}
    dates["timedelta_formats"] = book.wb._timedelta_formats
    with book.archive.open(part) as xml:
        source: Any = _WithoutBlanks(xml)
        for number, row in WorkSheetParser(source, book.shared_strings, data_only=True, **dates).parse():
            try:
                record = _record([ReadOnlyCell(sheet, **cell) for cell in row if cell["value"] not in (None, "")])
            except BadRow as bad:
                raise bad.at(path, number) from None
            if "".join(record).strip():
                yield number, record


class _WithoutBlanks:
    """A sheet's XML without its formatted but empty rows and cells, of which parsing a million takes a minute."""

    def __init__(self, xml: IO[bytes]) -> None:
        self._xml, self._end, self._quoted = xml, b"", False

    def read(self, size: int) -> bytes:
        while block := self._xml.read(_BLOCK):
            # In a CDATA section, what looks like a row is a cell's text.
            self._quoted = self._quoted or b"CDATA[" in self._end + block
            self._end = block[-5:]
            if kept := block if self._quoted else _BLANK_CELLS.sub(b"", _BLANK_ROWS.sub(b"", block)):
                return kept
        return b""


def _record(filled: list[Any]) -> list[str]:
    # A workbook stores a text once, however many cells show it.
    if sum(len(cell.value) for cell in filled if isinstance(cell.value, str)) > cells.MAX_ROW:
        raise cells.too_large()
    record = [""] * max((cell.column for cell in filled), default=0)
    for cell in filled:
        record[cell.column - 1] = _displayed(cell)
    return record


def _displayed(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return cells.clean_text(unescape(value))
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _displayed_number(value, cell.number_format or "")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def _displayed_number(value: float, number_format: str) -> str:
    """Format a number as a fixed-point cell (`000`, `0.00`, `0%`, `$#,##0`) shows it, and any other plainly."""
    number = decimal.Decimal(f"{value:.15g}" if isinstance(value, float) else value)
    literal = _FORMAT_MARKUP.sub(lambda found: "".join(found.groups("")), number_format.partition(";")[0])
    if not (shape := _NUMBER_FORMAT.fullmatch(literal)) or shape["whole"].endswith(","):
        return f"{number:f}"
    if "%" in shape["after"] and '%"' not in number_format and "\\%" not in number_format:
        number *= 100
    places = len(shape["places"] or "")
    width = shape["whole"].count("0") + (places and places + 1)
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        digits = f"{abs(number):0{width}{',' if ',' in shape['whole'] else ''}.{places}f}"
    return f"{'-' if number < 0 else ''}{shape['before']}{digits}{shape['after']}".strip()
