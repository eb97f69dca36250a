"""The readers' normalisation and refusals. catalog/test_sources.py shows that the CLI passes them on."""

import datetime
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monte_core.api import Refusal, Rows
from monte_core.tables.cells import MAX_DEPTH, MAX_ROW
from monte_core.tables.rows import read_examples, read_tasks
from support.sheets import AWKWARD, delimited, save, saved_many_ways

USER = {"role": "user", "content": "q"}
REPLY = {"role": "assistant", "content": "a"}


def tasks(path, needs_answer=True, **flags):
    return [task.as_row() for task in read_tasks(path, Rows(**flags), needs_answer=needs_answer)]


def examples(path, **flags):
    kind, rows = read_examples(path, Rows(**flags))
    return kind, list(rows)


def without_ids(rows):
    return [{name: value for name, value in row.items() if name != "id"} for row in rows]


def written(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_every_way_of_saving_gives_the_rows_as_typed(tmp_path):
    expected = [
        {"messages": [{"role": "user", "content": row["prompt"]}], "answer": row["answer"]}
        | ({"team_name": row["team_name"]} if row["team_name"] else {})
        for row in AWKWARD
    ]
    read = {path.name: tasks(path) for path in saved_many_ways(tmp_path)}
    assert without_ids(read["plain.csv"]) == expected
    assert read == dict.fromkeys(read, read["plain.csv"])


CELL = st.text(st.sampled_from('ab 1,;|\t"\n\\é卡\u2028'), min_size=1, max_size=8).filter(str.strip)


@settings(max_examples=60)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5, unique=True), st.sampled_from(",;\t|"))
def test_any_text_survives_any_separator(tmp_path_factory, pairs, separator):
    rows = [{"prompt": prompt, "answer": answer} for prompt, answer in pairs]
    path = written(tmp_path_factory.mktemp("rows"), "rows.csv", delimited(rows, separator).replace("\n", "\r\n"))
    assert [(task["messages"][0]["content"], task["answer"]) for task in tasks(path)] == pairs


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*'{}[]",:\n1\\', '"prompt"', '"messages"', '"tools"', '"chosen"', "null", "\xff", "x"])),
    st.sampled_from([".csv", ".json", ".jsonl"]),
)
def test_rubbish_is_read_or_refused(tmp_path_factory, pieces, suffix):
    start = "prompt,answer\n" if suffix == ".csv" else '{"prompt":"q",'
    path = written(tmp_path_factory.mktemp("rows"), f"rows{suffix}", (start + "".join(pieces)).encode("latin-1"))
    try:
        assert examples(path)[1]
    except Refusal as refusal:
        assert path.name in refusal.cause


def test_a_large_json_array_streams_across_its_buffers(tmp_path):
    rows = [{"prompt": "é" * (number * 997 % 9000) + str(number), "answer": str(number)} for number in range(200)]
    path = written(tmp_path, "rows.json", json.dumps(rows, indent=1))
    assert tasks(path) == tasks(save(tmp_path / "rows.csv", rows))


def test_json_scalars_are_text_as_typed_and_nested_values_keep_their_types(tmp_path):
    line = '{"id": 7, "prompt": "q", "answer": 1.10, "ok": true, "n": 0, "gap": null, "cases": [1, 1.5, true, null]}'
    [task] = tasks(written(tmp_path, "rows.jsonl", line))
    cases = [1, 1.5, True, None]
    assert task == {"id": "7", "messages": [USER], "answer": "1.10", "ok": "true", "n": "0", "cases": cases}
    assert list(map(type, task["cases"])) == list(map(type, cases))


def test_a_structured_answer_becomes_json_text(tmp_path):
    path = save(tmp_path / "rows.jsonl", [{"prompt": "q", "answer": {"é": [1]}}, {"prompt": "r", "answer": []}])
    assert [task["answer"] for task in tasks(path)] == ['{"é": [1]}', "[]"]


def test_xlsx_cells_are_read_as_displayed(tmp_path):
    shown = {
        "007": (7, "000"),
        "1.10": (1.1, "0.00"),
        "0.3": (0.1 + 0.2, "General"),
        "0": (0, "General"),
        "0.0000001": (1e-7, "General"),
        "12.5%": (0.125, "0.0%"),
        "-$1,234.50": (-1234.5, '"$"#,##0.00'),
        "3": (2.5, "0"),
        "TRUE": (True, "General"),
        "2024-03-01": (datetime.date(2024, 3, 1), "dd/mm/yyyy"),
        "a\nb": ("a_x000D_\nb", "@"),
    }
    book = openpyxl.Workbook()
    book.active.append(["prompt", "answer"])
    for value, number_format in shown.values():
        book.active.append(["q", value])
        book.active.cell(book.active.max_row, 2).number_format = number_format
    book.create_sheet("Notes", 0).append(["Exported in March"])
    book.save(tmp_path / "rows.xlsx")
    assert [task["answer"] for task in tasks(tmp_path / "rows.xlsx")] == list(shown)

    book.copy_worksheet(book["Sheet"])
    book.save(tmp_path / "rows.xlsx")
    with pytest.raises(Refusal, match="several sheets: Sheet, Sheet Copy"):
        tasks(tmp_path / "rows.xlsx")


def test_parquet_scalars_are_text_and_nan_is_refused(tmp_path):
    path = tmp_path / "rows.parquet"
    columns = {"prompt": ["q"], "answer": pyarrow.array([0.1], "float32"), "n": [0], "ok": [False]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    assert without_ids(tasks(path)) == [{"messages": [USER], "answer": "0.1", "n": "0", "ok": "false"}]
    with pytest.raises(Refusal, match="row 2: NaN"):
        tasks(save(path, [{"prompt": "q", "answer": 1.0}, {"prompt": "r", "answer": float("nan")}]))


def test_one_column_needs_no_quotes_around_commas(tmp_path):
    kind, rows = examples(written(tmp_path, "rows.csv", "prompt\nOne, two; three\n"))
    assert (kind, rows[0]["messages"][0]["content"]) == ("prompts", "One, two; three")


def test_chats_with_tools_are_the_same_in_every_format(tmp_path):
    def tool(name):
        return {"type": "function", "function": {"name": name, "parameters": {"properties": {name: {"minimum": 1}}}}}

    call = {"type": "function", "function": {"name": "find", "arguments": '{"find": 3}'}}
    prompt = [USER, {"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "3"}]
    chat = {"messages": [*prompt, REPLY], "tools": [tool("find"), tool("list")]}
    paths = [save(tmp_path / name, [chat]) for name in ("rows.jsonl", "rows.parquet")]
    paths.append(save(tmp_path / "rows.csv", [{name: json.dumps(value) for name, value in chat.items()}]))
    for path in paths:
        assert without_ids(examples(path)[1]) == [chat]
        assert without_ids(tasks(path)) == [{"messages": prompt, "answer": "a", "tools": chat["tools"]}]


SFT = {"messages": [USER, REPLY]}
PAIR = {"messages": [USER], "chosen": "a", "rejected": "b"}
WORSE = {"role": "assistant", "content": "b"}


@pytest.mark.parametrize(
    ("row", "kind", "expected"),
    [
        ({"prompt": "q", "answer": "a"}, "sft", SFT),
        ({"prompt": "q", "completion": "a"}, "sft", SFT),
        ({"prompt": [USER], "completion": [REPLY]}, "sft", SFT),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "q"}]}, REPLY]}, "sft", SFT),
        ({"prompt": "q", "completion": "a", "answer": "7"}, "sft", {**SFT, "answer": "7"}),
        ({"prompt": "q", "chosen": "a", "rejected": "b"}, "preference", PAIR),
        ({"prompt": [USER], "chosen": [REPLY], "rejected": [WORSE]}, "preference", PAIR),
        ({"chosen": [USER, REPLY], "rejected": [USER, WORSE]}, "preference", PAIR),
        ({"prompt": "q"}, "prompts", {"messages": [USER]}),
    ],
)
def test_dataset_shapes(tmp_path, row, kind, expected):
    found, rows = examples(save(tmp_path / "rows.jsonl", [row]))
    assert (found, without_ids(rows)) == (kind, [expected])


def test_flags_name_columns_and_displaced_ones_are_kept(tmp_path):
    path = written(tmp_path, "rows.csv", "Ticket No,Text,Queue,Answer,Customer\n9,q,a,Dear Sam,c1\n")
    flags = {"id_column": "ticket no", "prompt_column": "TEXT", "answer_column": "Queue", "cluster_column": "customer"}
    messages = [{"role": "system", "content": "Be\nbrief."}, USER]
    assert tasks(path, **flags, system="Be\r\nbrief.\r\n") == [
        {"id": "9", "messages": messages, "answer": "a", "cluster": "c1", "original_answer": "Dear Sam"}
    ]


def test_identical_rows_get_distinct_ids_in_a_dataset(tmp_path):
    _, rows = examples(written(tmp_path, "rows.csv", "prompt,answer\nq,a\nq,a\nq,a\n"))
    assert len({row["id"] for row in rows}) == 3


GOOD = '{"prompt": "q", "answer": "a"}\n'
DEEP = "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1)
BAD_FILES = {
    "latin.csv": ("prompt,answer\nq,a\ncafé,b\n".encode("cp1252"), "row 3: the file is not UTF-8"),
    "wide.csv": ("prompt,answer\nq,a\n".encode("utf-16"), "row 1: the file is not UTF-8"),
    "latin.json": (f'[{GOOD},{{"prompt": "é"}}]'.encode("cp1252"), "row 2: the file is not UTF-8"),
    "columns.csv": (
        "Tickets\nText;Queue\nq;a\n",
        "no column 'prompt'; the columns found are text, queue.*--prompt-col",
    ),
    "label.csv": ("prompt,label\nq,a\n", "no column 'answer'; the columns found are prompt, label.*--answer-column"),
    "blank.csv": ('prompt,answer\n"q\nq",a\n\nr, \n', "row 4: the answer is blank"),
    "silent.csv": ("prompt,answer\n,a\n", "row 2: the prompt is blank"),
    "quote.csv": ('prompt,answer\nq,a\n"r,b\ns,c\n', "row 3: a quoted cell from line 3"),
    "comma.csv": ("prompt,answer,\nq, then r,a,\n", "row 2: the row has 4 cells"),
    "break.csv": ("prompt,answer\nq\nr,a\n", "row 2: the row has 1 cell"),
    "twice.csv": ("prompt,Answer,answer\nq,a,b\n", "row 1: the name 'answer' appears twice"),
    "twice.jsonl": ('{"prompt": "q", "answer": "a", "answer": "b"}', "row 1: the name 'answer' appears twice"),
    "ids.csv": ("id,prompt,answer\n1,q,a\n1 ,r,b\n", "row 3: the id '1' repeats that of row 2"),
    "same.csv": ("prompt,answer\nq,a\nq,a\n", "row 3: the row repeats row 2.*add an id column"),
    "empty.csv": ("prompt,answer\n", "has no rows"),
    "torn.jsonl": (GOOD + '\n{"prompt": "r', "row 3: the line is not JSON"),
    "torn.json": (f"[{GOOD},", "row 2: the file ends before its list does"),
    "list.jsonl": (GOOD + "[1]", "row 2: the row is not a JSON object"),
    "nan.jsonl": ('{"prompt": "q", "answer": NaN}', "row 1: NaN"),
    "huge.jsonl": ('{"prompt": "q", "answer": [1e999]}', "row 1: Infinity"),
    "digits.jsonl": ('{"prompt": "q", "answer": [%s]}' % ("9" * 5000), "row 1: a value cannot be read"),
    "half.jsonl": ('{"prompt": "\\ud83d", "answer": "a"}', "row 1: .* is half of a character"),
    "role.jsonl": ('{"messages": [{"role": "human", "content": "q"}]}', "row 1: .* has the role 'human'"),
    "deep.jsonl": (f'{{"prompt": "q", "answer": {DEEP}}}', "row 1: the row nests deeper than the limit of 64"),
    "deeper.json": ("[" * 100_000, "row 1: the row nests deeper"),
    "deep.csv": (f"messages,answer\n{DEEP},a\n", "row 2: the row nests deeper"),
    "zip.xlsx": (GOOD, "is not a readable xlsx file"),
    "text.parquet": (GOOD, "is not a readable parquet file"),
    "old.xls": (GOOD, "cannot read.*xlsx"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_row_and_cause(tmp_path, name):
    content, message = BAD_FILES[name]
    with pytest.raises(Refusal, match=message) as caught:
        tasks(written(tmp_path, name, content))
    assert caught.value.code == "E_REFUSAL"
    assert name in caught.value.cause


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet"])
def test_a_row_past_the_size_limit_is_refused(tmp_path, suffix):
    rows = [{"prompt": "q" * 300_000, "answer": "a"}, {"prompt": "q" * MAX_ROW, "answer": "a"}]
    with pytest.raises(Refusal, match=f"row {3 if suffix == '.csv' else 2}: the row is longer than the limit"):
        tasks(save(tmp_path / f"rows{suffix}", rows))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"prompt": "q", "answer": ""}, {"prompt": "r", "answer": "a"}], "row 1: the answer is blank"),
        ([{"prompt": "q"}, {"prompt": "r", "answer": "a"}], "row 2: this is a row of kind sft"),
        ([{"messages": [USER, REPLY]}, {"messages": [USER]}], "row 2: the answer is blank"),
        ([{"prompt": "q", "chosen": "a"}], "no column 'rejected'"),
        ([{"prompt": "q", "chosen": "a", "rejected": " "}], "'rejected' is blank"),
        ([{"chosen": [USER, REPLY], "rejected": [{**USER, "content": "r"}, WORSE]}], "differ before their last turn"),
    ],
)
def test_a_dataset_holds_one_kind_of_complete_row(tmp_path, rows, message):
    with pytest.raises(Refusal, match=message):
        examples(save(tmp_path / "rows.jsonl", rows))


def test_spaces_after_every_separator_are_padding(tmp_path):
    [task] = tasks(written(tmp_path, "rows.csv", 'id, prompt, answer\n1, "q, r", 007\n'))
    assert (task["messages"][0]["content"], task["answer"]) == ("q, r", "007")
