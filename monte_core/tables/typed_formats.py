"""The formats whose cells have types: Parquet, Arrow and xlsx."""

import contextlib
import datetime
import decimal
import functools
import json
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from monte_core.api import Json, Refusal
from monte_core.tables import cells

_BATCH = 256
_OF_OBJECTS = ("messages", "tools", "conversations", "conversation", "functions", "input")
_NUMBER_FORMAT = re.compile(r"(?P<before>[^#0?@/E]*?)(?P<whole>[#,]*0[0,]*)(\.(?P<places>0+))?(?P<after>[^#0?@/]*)")
_FORMAT_MARKUP = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].')


@contextlib.contextmanager
def _unreadable(path: Path) -> Iterator[None]:
    """Turn any error into a refusal, since these libraries raise almost anything on a damaged file."""
    try:
        yield
    except (Refusal, cells.BadRow):
        raise
    except Exception as error:
        cause = f"{path} is not a readable {path.suffix[1:]} file: {str(error)[:200]}"
        raise Refusal("E_REFUSAL", cause, "export it again, without a password, or save it as CSV UTF-8") from error


def arrow_rows(path: Path) -> Iterator[Json]:
    import pyarrow.ipc
    import pyarrow.parquet

    with _unreadable(path), path.open("rb") as file:
        if path.suffix.lower() == ".parquet":
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            schema, batches = table.schema_arrow, table.iter_batches(_BATCH, use_threads=False)
        else:
            batches = pyarrow.ipc.open_stream(file)
            schema = batches.schema
        cells.check_distinct(schema.names)
        readers = {field.name: _cell_reader(field, schema) for field in schema if not field.name.startswith("__index_")}
        for batch in batches:
            large = batch.nbytes > cells.MAX_ROW
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                if large and sum(len(str(cell)) for cell in row.values()) > cells.MAX_ROW:
                    raise cells.too_large()
                yield {name: None if row[name] is None else read(row[name]) for name, read in readers.items()}


def _cell_reader(field: Any, schema: Any) -> Callable[[Any], Any]:
    import pyarrow

    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    feature = features.get(field.name)
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return dict(enumerate(feature["names"])).get
    if field.type == pyarrow.float32():
        return lambda value: float(pyarrow.scalar(value, field.type).cast(pyarrow.string()).as_py())
    return _without_nulls if cells.column_name(field.name) in _OF_OBJECTS else lambda value: value


def _without_nulls(value: Any) -> Any:
    """Drop an object's null fields: a column of objects gives each one every key of the others, as null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


@contextlib.contextmanager
def sheets(path: Path) -> Iterator[dict[str, Callable[[], Iterator[list[str]]]]]:
    """Yield each visible sheet by name, as a function that reads it from the top."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")
    with _unreadable(path), contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        yield {sheet.title: functools.partial(_sheet_rows, sheet) for sheet in visible}


def _sheet_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    for row in sheet.iter_rows():
        yield [_displayed(cell) for cell in row]


def _displayed(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return ""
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
