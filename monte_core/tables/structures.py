"""Lists and objects that a spreadsheet's cell holds as text."""

import ast
import contextlib
import re
from typing import Any

from monte_core.tables.cells import BadRow, clean_cell, parse_json

_LONGEST_PYTHON = 100_000
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# NumPy writes no comma between items, where Python would join them into one.
_NUMPY = re.compile(rf"({_STRING})(\s++(?=['\"]))?|array\(|,\s*+dtype=[\w'<]++\)")


def structured(cell: Any) -> Any:
    """Return the list or object that a cell spells, in JSON or as pandas saves it, or else the cell."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(("[", "{")):
        return cell
    with contextlib.suppress(BadRow):
        return clean_cell(parse_json(text, "the cell"))
    if len(text) <= _LONGEST_PYTHON and "'" in text:
        python = _NUMPY.sub(lambda found: (found[1] or "") + "," * bool(found[2]), text)
        with contextlib.suppress(
            BadRow, ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError
        ):
            return clean_cell(ast.literal_eval(python))
    return cell
