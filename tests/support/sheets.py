"""Rows saved as people and their programs save them."""

import csv
import io
import json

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
