"""Tables in every format and layout."""

import csv
import io
import json
import shutil
from pathlib import Path

import pyarrow.ipc
import pyarrow.parquet
import pytest

from monte_core.api import Rows
from monte_core.tables.columns import KNOWN
from monte_core.tables.hub import read_hub_rows
from monte_core.tables.rows import read_examples, read_tasks
from support.fuzzing import as_bytes, edited, fuzz, reshaped, succeeds
from support.sheets import text_row, workbook, workbook_parts

USER, REPLY = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}
CALL = {"name": "find", "arguments": '{"n": 1}'}
TOOL = {"name": "find", "parameters": {"type": "object"}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": CALL}]}
SAMPLES = [
    {"prompt": "q", "answer": "a", "cluster": "c", "system": "Be brief."},
    {"prompt": "q", "answer": ["a", "b"], "accepted_answers": ["c"]},
    {"prompt": [USER], "completion": [REPLY], "answer": "7"},
    {"messages": [{"role": "system", "content": "s"}, USER, {**REPLY, "weight": 1}, USER, {**REPLY, "weight": 0}]},
    {"messages": [{"role": "user", "content": [{"type": "text", "text": "q"}]}, REPLY]},
    {"messages": [USER, CALLING, {"role": "tool", "content": "3"}, REPLY], "tools": [{"function": TOOL}]},
    {"messages": [USER, CALLING], "tools": [TOOL]},
    {"messages": [USER, {"role": "assistant", "function_call": CALL}], "functions": [TOOL]},
    {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
    {"conversations": [{"from": "human", "value": "q"}, {"from": "function_call", "value": json.dumps(CALL)}]},
    {"instruction": "q", "input": "i", "output": "a", "history": [["p", "b"]]},
    {"question": "q", "context": "c", "answers": {"text": ["a", "b"], "answer_start": [0, 1]}},
    {"question": "q", "choices": {"text": ["wool", "tin"], "label": ["A", "B"]}, "answerKey": "B"},
    {"question": "q", "options": [{"text": "wool", "label": "1"}, {"text": "tin", "label": "2"}], "label": "2"},
    {"question": "q", "choices": ["wool", "tin"], "answer": "0"},
    {"prompt": "q", "options": {"A": "wool", "B": "tin"}, "answer": "tin"},
    {"question": "q", "a": "A. wool", "b": "B. tin", "c": "", "correct": "b"},
    {"prompt": "q", "chosen": "a", "rejected": "b"},
    {"chosen": [USER, REPLY], "rejected": [USER, {**REPLY, "content": "b"}]},
    {"chosen": "\n\nHuman: q\n\nAssistant: a", "rejected": "\n\nHuman: q\n\nAssistant: b"},
    {"prompt": "\n\nHuman: q\n\nAssistant:", "chosen": " a", "rejected": " b"},
    {"input": {"messages": [USER]}, "preferred_output": [REPLY], "non_preferred_output": [REPLY]},
]
KEYS = [
    *sorted(KNOWN.union(*SAMPLES)),
    *["role", "content", "from", "value", "weight", "tool_calls", "function_call", "function", "name", "arguments"],
    *["text", "option_a", "choice1", ""],
]
XML = ['<row r="9"/>', "<row>", "</row>", '<c r="XFD3" s="1"/>', '<c s="9"><v>1</v></c>', ' t="s"', ' t="d"', "9" * 9]
NUMBERS = '<c r="Y{0}" s="1"><v>0.25</v></c><c r="Z{0}" s="2"><v>45000</v></c><c r="XFD{0}" s="1"/>'


def table(chance):
    """Two rows of one layout, of which one or both are usually out of shape."""
    sample = chance.choice(SAMPLES)
    odd = reshaped(chance, sample, KEYS) if chance.random() < 0.8 else sample
    first, second = chance.choice([(odd, odd), (odd, sample), (sample, odd)])
    return [{"id": "1", **first}, {"id": "2", **second}]


def grid(rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name, "") for name in names] for row in rows]
    return [names, *([cell if isinstance(cell, str) else json.dumps(cell) for cell in row] for row in cells)]


def as_delimited(chance, rows):
    csv.writer(lines := io.StringIO(), delimiter=chance.choice(",;\t|")).writerows(grid(rows))
    return as_bytes(chance.choice(["", "\ufeff", "Title\n\n"]) + lines.getvalue())


def as_json(chance, rows):
    return json.dumps(chance.choice([rows, {"data": rows}]), indent=chance.choice([None, 1])).encode()


def as_lines(chance, rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_workbook(chance, rows):
    names, *others = grid(rows)
    sheet = text_row(1, *names, extra='<c r="Y1"><v>1</v></c><c r="Z1"><v>2</v></c>')
    sheet += "".join(text_row(at, *row, extra=NUMBERS.format(at)) for at, row in enumerate(others, 2))
    sheet = (edited(chance, sheet, XML) if chance.random() < 0.3 else sheet).encode(errors="replace").decode()
    name, part = chance.choice(sorted(workbook_parts(1).items()))
    damaged = chance.random() < 0.2 and "sheet1" not in name and "core" not in name
    return workbook(sheet, parts={name: edited(chance, part)} if damaged else {})


def columnar(rows):
    try:
        return pyarrow.Table.from_pylist(rows)
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        names, *cells = grid(rows)  # No one type fits a column, so it is stored as text.
        texts = [[cell.encode(errors="replace").decode() for cell in column] for column in zip(*cells, strict=True)]
        return pyarrow.table(texts, names)


def as_parquet(chance, rows):
    try:
        pyarrow.parquet.write_table(columnar(rows), saved := io.BytesIO(), compression=chance.choice(["none", "zstd"]))
    except pyarrow.ArrowNotImplementedError:
        return as_parquet(chance, SAMPLES[:1])  # Parquet cannot store an empty object.
    return saved.getvalue()


def as_arrow(chance, rows):
    labels = {"info": {"features": {"id": {"_type": "ClassLabel", "names": ["a"]}}}}
    noted = {"huggingface": json.dumps(reshaped(chance, labels))} if chance.random() < 0.3 else None
    columns = columnar(rows).replace_schema_metadata(noted)
    with pyarrow.ipc.new_stream(saved := io.BytesIO(), columns.schema) as writer:
        writer.write_table(columns)
    return saved.getvalue()


WRITERS = {
    "csv": as_delimited,
    "json": as_json,
    "jsonl": as_lines,
    "xlsx": as_workbook,
    "parquet": as_parquet,
    "arrow": as_arrow,
}
FLAGS = [
    *[{}] * 8,
    {"prompt_column": "question"},
    {"prompt_column": "messages"},
    {"answer_column": "id"},
    {"input_columns": ("id",)},
    {"grader_columns": ("choices",)},
    {"system": "s", "first_answer": True},
    {"choices_from": "text"},
    {"choices_from": "1"},
]


def saved(chance, suffix):
    content = WRITERS[suffix](chance, table(chance))
    return edited(chance, content) if chance.random() < 0.25 else content


@pytest.mark.parametrize(
    ("suffix", "inputs"),
    [("csv", 500), ("json", 500), ("jsonl", 1000), ("xlsx", 100), ("parquet", 200), ("arrow", 300)],
)
def test_a_file_is_read_or_refused(tmp_path, suffix, inputs):
    def make(chance):
        use = chance.choice(["examples", "examples", None, "text", "letters", "values", "calls"])
        return use, chance.choice(FLAGS), saved(chance, suffix)

    def takes(case):
        use, flags, content = case
        (path := tmp_path / f"rows.{suffix}").write_bytes(content)
        if use == "examples":
            rows = list(read_examples(path, Rows(**flags))[1])
        else:
            rows = [task.as_row() for task in read_tasks(path, Rows(**flags), needs_answer=False, compares=use)]
        # What is taken must be fit to freeze.
        return json.dumps(rows, ensure_ascii=False, allow_nan=False).encode()

    fuzz(make, takes, inputs=inputs, share=0.15)


def test_a_command_takes_a_file_or_refuses_it(monte):
    commands = [
        ["env", "add", "--as", "e", "--eval"],
        *(["env", "add", "--as", "e", "--grader", name, "--eval"] for name in ("label", "choice", "json", "tool")),
        ["dataset", "add", "--as", "d", "--from-file"],
        ["dataset", "split", "--dev", 1, "--test", 1, "--stratify", "answer", "--out", "out"],
        ["quickstart", "--name", "x", "--model", "model", "--serving", "mock", "--auto"],
    ]

    def make(chance):
        suffix, rows = chance.choice(["csv", "jsonl"]), table(chance)
        # A split needs prompts that differ.
        copies = [json.dumps({**rows[0], "id": f"r{n}"}).replace('"q"', f'"q{n}"') for n in range(6)]
        return chance.choice(commands), suffix, WRITERS[suffix](chance, [*rows, *map(json.loads, copies)])

    def takes(case):
        command, suffix, content = case
        for folder in (monte.root, "out"):
            shutil.rmtree(folder, ignore_errors=True)
        Path(f"rows.{suffix}").write_bytes(content)
        return succeeds(monte, *command, f"rows.{suffix}")

    fuzz(make, takes, inputs=30, share=0.15)


def test_a_dataset_card_is_read_or_refused(tmp_path):
    files = [{"split": "train", "path": "data/train-*"}, {"split": "test", "path": ["data/test-*"]}]
    samples = [
        {"configs": [{"config_name": "default", "data_files": files}]},
        {"configs": [{"config_name": "a", "default": True, "data_dir": "data"}, {"config_name": "b"}]},
        {"configs": [{"config_name": "a", "data_files": "data/*.csv"}]},
    ]
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train-0.csv").write_text("prompt,answer\nq,a\n")

    def make(chance):
        header = json.dumps(reshaped(chance, chance.choice(samples), ["data_dir", "data_files", "split", "path"]))
        return edited(chance, header, ["&a ", "*a", "!!int ", "2024-13-01"]) if chance.random() < 0.2 else header

    def takes(header):
        (tmp_path / "README.md").write_bytes(as_bytes(f"---\n{header}\n---\n"))
        return list(read_hub_rows(str(tmp_path), Rows()))

    fuzz(make, takes, inputs=200, share=0.1)
