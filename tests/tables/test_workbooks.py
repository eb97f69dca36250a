"""Workbooks whose formatted area is far larger than their rows."""

import random
from pathlib import Path

import pytest

from monte_core.tables.formats import read_table
from support.fuzzing import bounded
from support.sheets import text_row, workbook

TOP = text_row(1, "prompt", "answer") + "".join(text_row(n, f"q{n}", "a") for n in range(2, 12))
LAST = 1_048_576


def blank(rows, *columns):
    return "".join(f'<row r="{n}">' + "".join(f'<c r="{c}{n}" s="1"/>' for c in columns) + "</row>" for n in rows)


@pytest.fixture
def add(monte):
    def run(*sheets):
        Path("rows.xlsx").write_bytes(workbook(*sheets))
        with bounded():
            return monte.json("dataset", "add", "--from-file", "rows.xlsx", "--as", "d")

    return run


@pytest.mark.parametrize(("end", "column"), [(512, "XFD"), (5012, "XFD"), (LAST, "A")])
def test_blank_formatted_rows_change_nothing(add, end, column):
    padded = add(TOP + blank(range(12, end), column) + text_row(end, "late", "b", extra=f'<c r="XFD{end}" s="1"/>'))
    assert (padded["rows"], padded["fingerprint"]) == (11, add(TOP + text_row(12, "late", "b"))["fingerprint"])


def test_other_sheets_cost_only_their_cells(add):
    assert add(TOP, blank(range(1, 5000), "XFD"), *[text_row(LAST, "note")] * 100)["rows"] == 10


def test_rows_that_are_far_off_or_out_of_order_are_read(add):
    assert add(TOP + text_row(10**12, "far", "b") + text_row(20, "back", "c"))["rows"] == 12


def test_every_cell_keeps_its_row_and_column_among_blanks(tmp_path):
    chance, xml, expected = random.Random(0), [text_row(1, *"abc")], []
    blanks = ["/>", " />", "></c>", "><v/></c>", ' t="str"><f>IF(A1&gt;1,"","")</f><v></v></c>']
    for number in range(2, 5000):
        row = {name: f"{name}{number}" if chance.random() < 0.1 else "" for name in "abc"}
        xml.append(chance.choice([f'<row r="{number}">', f'<row r="{number}" ht="9">\n', "<row>"]))
        for name, text in row.items():
            xml.append(chance.choice([f'<c r="{name.upper()}{number}" s="1"', '<c s="1"']))
            xml.append(f' t="str"><f>A1</f><v>{text}</v></c>' if text else chance.choice(blanks))
        xml.append("</row>")
        expected += [(number, row)] * any(row.values())
    (tmp_path / "rows.xlsx").write_bytes(workbook("".join(xml)))
    assert list(read_table(tmp_path / "rows.xlsx", {"a"})) == expected


def test_text_that_looks_like_blank_rows_is_kept(tmp_path):
    text = blank([1, 2], "A")
    sheet = text_row(1, "prompt") + text_row(2, "TEXT").replace("TEXT", f"<![CDATA[{text}]]>")
    (tmp_path / "rows.xlsx").write_bytes(workbook(sheet))
    assert list(read_table(tmp_path / "rows.xlsx", {"prompt"})) == [(2, {"prompt": text})]


def test_a_workbook_that_unpacks_hugely_is_refused(refuses):
    Path("rows.xlsx").write_bytes(workbook(TOP + "<row/>" * 2_000_000))
    refuses("env add --eval rows.xlsx --as e", "E_REFUSAL", "12 MB, past the limit of 300 times its size", "CSV")


@pytest.mark.parametrize(
    "command",
    [
        "env add --as e --eval",
        "dataset add --as d --from-file",
        "dataset split --dev 1 --test 1 --out out",
        "quickstart --name x --model model --serving mock --no-fair --no-general",
    ],
)
def test_a_large_workbook_is_announced(monte, command):
    Path("rows.xlsx").write_bytes(workbook(TOP + blank(range(12, 70_000), "A")))
    assert monte.ok(*command.split(), "rows.xlsx").stderr.count("reading rows.xlsx, which unpacks to 3 MB") == 1
