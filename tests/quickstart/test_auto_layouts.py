"""`quickstart --auto` on the usual layouts."""

import itertools
import json
import shlex
from pathlib import Path

import pytest

from support.lab import read_rows, write_rows

TAGS = [list(tags) for size in (1, 2) for tags in itertools.combinations(("late", "damaged", "billing"), size)]
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "timer", "arguments": '{"minutes": 3}'}}]}
OPTIONS = ["wool", "tin", "cork"]


def start(monte, row, *flags):
    write_rows("all.jsonl", map(row, range(60)))
    return monte.json("quickstart", "all.jsonl", "--name", "q", "--model", "acme/m", "--serving", "mock", *flags)


def frozen(started, step):
    source = started["steps"][step]["result"]
    return read_rows(next(Path(source["path"]).glob("*s.jsonl")))


@pytest.mark.parametrize(
    ("row", "grader", "taught"),
    [
        (lambda n: {"instruction": "Say.", "input": f"w{n}", "output": f"W {n}!"}, "exact", "W "),
        (lambda n: {"instruction": f"Q{n}", "context": "", "response": f"r {n}.", "category": "qa"}, "exact", "r "),
        (lambda n: {"question": f"Q{n}", "context": "c", "answers": {"text": [f"a {n}.", "b"]}}, "exact", "a "),
        (lambda n: {"question": f"Q{n}", "answer": [f"first {n}", f"second {n}"]}, "exact", "first "),
        (lambda n: {"question": f"Q{n}", "answer": [["7", "seven"], ["8", "eight"]][n % 2]}, "exact", ("7", "8")),
        (lambda n: {"prompt": f"Ann{n} met Bo.", "answer": [f"Ann{n}", "Bo"]}, "json", '["Ann'),
        (lambda n: {"question": f"Q{n}", "choices": OPTIONS, "answer": n % 3, "subject": "s"}, "choice", tuple("ABC")),
        (lambda n: {"question": f"Q{n}", "choices": OPTIONS, "answer": OPTIONS[n % 3]}, "choice", tuple("ABC")),
        (
            lambda n: {"question": f"Q{n}", "choices": {"text": OPTIONS, "label": list("ABC")}, "answerKey": "B"},
            "choice",
            "B",
        ),
        (lambda n: {"text": f"T{n}", "tags": ", ".join(TAGS[n % 6])}, "labels", ("late", "damaged", "billing")),
        (lambda n: {"prompt": f"T{n}", "answer": TAGS[n % 6]}, "labels", "["),
        (
            lambda n: {
                "conversations": [
                    {"from": "human", "value": f"Q{n}"},
                    {"from": "gpt", "value": f"<think>{n}</think>{'yes' if n % 2 else 'no'}"},
                ]
            },
            "label",
            "<think>",
        ),
    ],
)
def test_the_grader_is_inferred_and_training_teaches_what_it_takes(monte, row, grader, taught):
    started = start(monte, row, "--auto")
    assert started["exams"][0]["grader"] == grader
    assert all(example["messages"][-1]["content"].startswith(taught) for example in frozen(started, 3))
    assert monte.json("env", "check", "q-dev")["ok"]
    assert started["warnings"] == [warning for warning in started["warnings"] if "too few" in warning]

    split = shlex.split(started["steps"][0]["command"])[1:]
    assert monte.json(*split) == started["steps"][0]["result"]


def test_every_accepted_answer_reaches_the_exams(monte):
    started = start(monte, lambda n: {"question": f"Q{n}", "answer": [f"first {n}", "second"]})
    assert {task["accepted answers"][1] for task in frozen(started, 1)} == {"second"}


def test_calls_are_inferred_and_the_fair_rivals_learn_them(monte):
    tools = [{"name": "timer"}]
    started = start(
        monte, lambda n: {"messages": [{"role": "user", "content": f"Q{n}"}, CALL], "tools": tools}, "--auto"
    )
    assert started["exams"][0]["grader"] == "tool"
    assert frozen(started, 3)[0]["messages"][-1]["tool_calls"] == CALL["tool_calls"]
    assert monte.json("eval", "q", "--yes")["results"][0]["rival_scores"]["nearest"] == 1


def test_the_base_model_is_told_the_labels_of_a_set(monte):
    started = start(monte, lambda n: {"prompt": f"T{n}", "answer": TAGS[n % 6]}, "--grader", "labels")
    assert frozen(started, 1)[0]["messages"][0]["content"].endswith("else:\nbilling, damaged, late")


def test_the_layout_is_shown_and_no_sealed_task(monte):
    started = start(monte, lambda n: {"instruction": "Say.", "input": f"word {n}!", "output": "ok", "note": "n"})
    dev, test = (started["steps"][step]["result"]["reading"] for step in (1, 2))
    assert (dev["layout"], dev["other_columns"], test["first"]) == ("Alpaca", ["note"], None)
    assert not any(task["input"] in json.dumps(started) for task in frozen(started, 2))


def test_an_older_revision_can_be_chosen(monte):
    start(monte, lambda n: {"prompt": f"T{n}", "answer": "ab"[n % 2] * 2}, "--grader", "label@1", "--auto")
    assert monte.json("env", "check", "q-dev")["newer_revision"]["pinned"] == "label@1"
