"""The single values in a GGUF file's header."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from monte_core.api import Json

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10


def read_metadata(file: Path) -> Json:
    """Return each key with its value, or with None for an array."""
    with file.open("rb") as stream:
        *_, count = struct.unpack("<4sIQQ", stream.read(24))
        return {_read(stream, _STRING): _read(stream, _read(stream, _UINT32)) for _ in range(count)}


def _read(stream: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return stream.read(_read(stream, _UINT64)).decode(errors="replace")
    if kind == _ARRAY:
        kind = _read(stream, _UINT32)
        for _ in range(_read(stream, _UINT64)):
            _read(stream, kind)
        return None
    layout = "<" + _NUMBERS[kind]
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))[0]
