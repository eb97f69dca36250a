"""Inputs of the kinds that parsers trip on, each with the result that it must give."""

import io
import json
from pathlib import Path

import pyarrow.ipc
import pytest

from monte_core.ledger.manifests import Ref
from monte_plugin_basics.graders import maths
from support.fuzzing import bounded
from support.lab import write_rows

DIGITS = "9" * 5000
TOO_DEEP = "nests deeper than the limit of 64 levels"


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.fixture(autouse=True)
def within_bounds():
    with bounded():
        yield


@pytest.mark.parametrize(
    ("flag", "item", "cause"),
    [
        ("--sampling", f"chat_template_kwargs={'[' * 3000}", TOO_DEEP),
        ("--sampling", f"stop={nested(65)}", TOO_DEEP),
        ("--guard", "safety:1e308", "from 1e-100 to 1e100"),
        ("--guard", "safety:1e-320", "from 1e-100 to 1e100"),
        ("--guard", f"safety:{2**53}", "cannot be recorded"),
        ("--temperature", "1e16", "cannot be recorded"),
        ("--sampling", 'chat_template_kwargs={"a": 1e16}', "cannot be recorded"),
        ("--rival", "live:system=~nobody-here/s", "does not exist"),
    ],
    ids=lambda part: part[:24],
)
def test_an_experiments_flag_is_refused(lab, monte, flag, item, cause):
    lab.add("safety", 5)
    assert cause in monte.refusal(*lab.init_args(flag, item))["cause"]


@pytest.mark.parametrize(
    ("item", "cause"),
    [(f"gain={nested(900)}", TOO_DEEP), (f"gain={nested(3000)}", TOO_DEEP), (f"lr={'9' * 400}", "cannot take lr=999")],
    ids=lambda part: part[:12],
)
def test_a_setting_is_refused(lab, monte, item, cause):
    assert cause in monte.refusal(*lab.init().train_args("--smoke", "--set", item))["cause"]


def test_a_recipes_name_may_begin_with_a_tilde(monte):
    assert monte.refusal("recipe", "show", "~nobody-here")["code"] == "E_NOT_FOUND"


def test_a_key_with_an_endless_version_names_no_source():
    assert Ref.parse(f"datasets/train/{DIGITS}") is None


@pytest.mark.parametrize("cell", [f"[{DIGITS}]", f"['a', 0x{DIGITS}]", f"['a', {'9' * 400}+1j]"], ids=len)
def test_a_list_with_an_endless_number_stays_text(monte, cell):
    Path("rows.csv").write_text(f'prompt,answer\nq,"{cell}"\n')
    monte.ok("env", "add", "--eval", "rows.csv", "--as", "e")
    assert json.loads((monte.root / "environments/e/1/tasks.jsonl").read_text())["answer"] == cell


@pytest.mark.parametrize(
    ("grader", "answer", "cause"),
    [
        ("number", "-", "is not a number"),
        ("json", '{"a":' * 400 + "1" + "}" * 400, TOO_DEEP),
        ("tool", json.dumps({"name": "f", "arguments": nested(400)}), TOO_DEEP),
        ("tool", '{"name": "f", "arguments": ' + '{"a":' * 700 + "1" + "}" * 701, "is not a call"),
    ],
    ids=lambda part: part[:12],
)
def test_a_reference_that_could_not_be_graded_is_refused(monte, grader, answer, cause):
    write_rows("rows.jsonl", [{"prompt": "q", "answer": answer}])
    assert cause in monte.refusal("env", "add", "--eval", "rows.jsonl", "--as", "e", "--grader", grader)["cause"]


def test_a_tools_name_is_text(refuses):
    write_rows("rows.jsonl", [{"prompt": "q", "answer": "a", "tools": [{"name": ["find"]}]}])
    refuses("env add --eval rows.jsonl --as e", "E_REFUSAL", "row 1: a tool has no name", "write tools like")


def test_a_formula_that_takes_too_long_to_read_is_refused(refuses, monkeypatch):
    monkeypatch.setattr(maths, "_CPU_SECONDS", 0.3)
    write_rows("rows.jsonl", [{"prompt": "q", "answer": '{"a":' * 63 + "1" + "}" * 63}])
    refuses("env add --eval rows.jsonl --as e --grader number", "E_REFUSAL", "CPU seconds to read", "--grader exact")


@pytest.mark.parametrize("damage", ["length", "offset"])
def test_an_arrow_file_is_not_believed_about_its_sizes(refuses, damage):
    table = pyarrow.table({"prompt": ["first", "second"]})
    with pyarrow.ipc.new_stream(saved := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    content = saved.getvalue()
    at = 4 if damage == "length" else content.index(b"\0\0\0\0\5\0\0\0\x0b\0\0\0") + 4
    Path("rows.arrow").write_bytes(content[:at] + b"\xf0\xff\xff\x7f" + content[at + 4 :])
    cause = "is not a readable arrow file: " + ("Expected to read" if damage == "length" else "In column 0")
    refuses("dataset add --from-file rows.arrow --as d", "E_REFUSAL", cause, "export it again")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("configs: [{config_name: a, data_files: [[false], -1]}]", "[False] for a path or a split"),
        ("configs: [{config_name: a, data_files: [{split: [test], path: a}]}]", "['test'] for a path or a split"),
        ("date: 2024-13-01", "cannot be read"),
        (f"tags: {nested(5000)}", TOO_DEEP),
        ("a: &a [*a]", "limit of 1,000,000 keys and values"),
        ("a0: &a0 {a: b}" + "".join(f"\na{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(40)), "1,000,000"),
    ],
    ids=range(6),
)
def test_a_dataset_card_is_refused(monte, header, cause):
    Path("hub").mkdir()
    Path("hub/train.csv").write_text("prompt,answer\nq,a\n")
    Path("hub/README.md").write_text(f"---\n{header}\n---\n")
    assert cause in monte.refusal("dataset", "add", "--from-hf", "hub", "--as", "d")["cause"]
