"""Rows saved as people and their programs save them."""

import csv
import functools
import io
import json
import string
import zipfile
from xml.sax.saxutils import escape

SHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"

AWKWARD = [
    {"prompt": "Où est ma carte, s'il vous plaît ?", "answer": "007", "team_name": "north"},
    {"prompt": 'He said "no";\nthen he left', "answer": "NA", "team_name": ""},
    {"prompt": "我的卡在哪里？", "answer": "None", "team_name": "east"},
    {"prompt": " a\ttab | and a bar", "answer": "true", "team_name": "0"},
    {"prompt": "Which version? 🙂", "answer": "1.10", "team_name": "west"},
]


def delimited(rows, separator=",", header=None):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows([header or rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def save(path, rows):
    """Write `rows` in the format that the suffix names, and return `path`."""
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        for cells in (["Tickets for March"], [], rows[0], *(row.values() for row in rows)):
            book.active.append([None, *cells])
        book.save(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        path.write_text(delimited(rows, "\t" if path.suffix == ".tsv" else ","), encoding="utf-8")
    return path


def saved_many_ways(folder):
    """Files that all hold the rows `AWKWARD`."""
    plain = delimited(AWKWARD)
    sparse = [{name.upper(): cell for name, cell in reversed(row.items()) if cell} for row in AWKWARD]
    texts = {
        "excel.CSV": "\ufeff" + delimited(AWKWARD, ";").replace("\n", "\r\n"),
        "old-mac.csv": plain.replace("\n", "\r"),
        "headers.csv": delimited(AWKWARD, header=[" Prompt ", " ANSWER", " Team Name"]),
        "titled.csv": "sep=;\nTickets, March;;\n;;\n" + delimited(AWKWARD, ";"),
        "titled-alike.csv": "Prompt\n\n" + plain,
        "gaps.csv": "\n" + plain.replace("north\n", "north\n\n,,\n \nprompt,answer,team_name\n") + ",,\n",
        "indexed.csv": delimited([{"": number, **row} for number, row in enumerate(AWKWARD)]),
        "wrapped.json": json.dumps({"version": 1, "data": sparse}, indent=2),
        "windows.jsonl": "\ufeff" + "\r\n\r\n".join(json.dumps(row).replace("\\n", "\\r\\n") for row in sparse),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
    formats = [
        save(folder / f"plain.{suffix}", AWKWARD) for suffix in ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")
    ]
    return formats + [folder / name for name in texts]


def text_row(number, *texts, extra=""):
    """One row of a sheet as XML, with `extra` after its cells."""
    cells = (
        f'<c r="{letter}{number}" t="inlineStr"><is><t>{escape(text)}</t></is></c>'
        for letter, text in zip(string.ascii_uppercase, texts, strict=False)
    )
    return f'<row r="{number}">{"".join(cells)}{extra}</row>'


@functools.cache
def workbook_parts(sheets):
    """The files in a workbook of empty sheets, in which style 1 is a percentage and style 2 a date."""
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"].number_format, book.active["A2"].number_format = "0.0%", "dd/mm/yyyy"
    for _ in range(1, sheets):
        book.create_sheet()
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def workbook(*sheets, parts=()):
    """The bytes of a workbook, given each sheet's rows as XML, and any `parts` to replace."""
    files = dict(workbook_parts(len(sheets)))
    for number, rows in enumerate(sheets, 1):
        xml = f'<worksheet xmlns="{SHEET_NAMESPACE}"><sheetData>{rows}</sheetData></worksheet>'
        files[f"xl/worksheets/sheet{number}.xml"] = xml
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name, content in (files | dict(parts)).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return saved.getvalue()
