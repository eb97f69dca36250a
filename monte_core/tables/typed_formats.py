"""The formats whose columns have types: Parquet and Arrow."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from monte_core.api import Json, Refusal
from monte_core.tables import cells

_BATCH = 256
_OF_OBJECTS = ("messages", "tools", "conversations", "conversation", "functions", "input")


@contextlib.contextmanager
def unreadable(path: Path) -> Iterator[None]:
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

    is_parquet = path.suffix.lower() == ".parquet"
    # Mapped, a damaged Arrow file cannot have memory set aside for a length that it only claims.
    with unreadable(path), path.open("rb") if is_parquet else pyarrow.memory_map(str(path)) as file:
        if is_parquet:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            schema, batches = table.schema_arrow, table.iter_batches(_BATCH, use_threads=False)
        else:
            batches = pyarrow.ipc.open_stream(file)
            schema = batches.schema
        cells.check_distinct(schema.names)
        readers = {field.name: _cell_reader(field, schema) for field in schema if not field.name.startswith("__index_")}
        for batch in batches:
            batch.validate(full=True)  # Arrow trusts its offsets, and a wrong one would end the process.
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
