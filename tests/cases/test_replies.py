"""Each sample's replies get the right reward, from the file to the stored score."""

import json
from pathlib import Path

import pytest

from support.lab import Lab, read_rows, write_rows

HERE = Path(__file__).parent
GRADERS = {
    "alpaca-input/alpaca.json": "exact",
    "answer-lists/qa.jsonl": "exact",
    "choice-explained/exam.jsonl": "choice",
    "choices-column/quiz.jsonl": "choice",
    "choices-index/quiz.jsonl": "choice",
    "json-fenced-reference/chats.jsonl": "json",
    "json-prose-around-fence/exam.jsonl": "json",
    "label-negation/exam.jsonl": "label",
    "multi-label/tags.csv": "labels",
    "number-false-credit/exam.jsonl": "number",
    "number-units-and-tags/exam.jsonl": "number",
    "system-column/rows.jsonl": "exact",
    "think-in-reference/chats.jsonl": "exact",
    "thinking-other-tags/exam.jsonl": "label",
    "tool-calls/calls.jsonl": "tool",
}


def script_of(file):
    return json.loads((HERE / file).with_name("replies.json").read_text())


def test_every_script_is_tried():
    assert {path.parent.name for path in HERE.glob("*/replies.json")} == {Path(file).parent.name for file in GRADERS}


@pytest.mark.parametrize("file", GRADERS)
def test_replies(scripted, monte, file):
    script = script_of(file)
    assert scripted.score(HERE / file, script, "--grader", GRADERS[file]) == [line["should"] for line in script]
    assert monte.json("env", "check", "exam")["problems"] == []
    assert monte.json("regrade", "x/eval@0")["disagreements"] == []


@pytest.mark.parametrize("grader", ["exact", "contains", "label"])
def test_any_listed_answer_is_right(scripted, grader):
    script = script_of("answer-lists/qa.jsonl")
    assert scripted.score(HERE / "answer-lists/qa.jsonl", script, "--grader", grader) == [1, 1, 1, 0]


@pytest.mark.parametrize("grader", ["json", "labels"])
def test_a_list_is_the_answer_to_a_grader_of_values(scripted, grader):
    rows = write_rows("rows.jsonl", [{"prompt": prompt, "answer": ["red", "blue"]} for prompt in ("one", "two")])
    script = [{"when": "one", "reply": '["red", "blue"]'}, {"when": "two", "reply": "red"}]
    assert scripted.score(rows, script, "--grader", grader) == [1, 0]


def test_a_call_inside_unfinished_thinking_was_never_made(scripted):
    script = script_of("tool-calls/calls.jsonl")[:2]
    script[0]["reply"]["content"], script[1]["reply"]["content"] = "<think>Perhaps", "<think>Yes.</think>"
    assert scripted.score(HERE / "tool-calls/calls.jsonl", script, "--grader", "tool") == [0, 1]


@pytest.mark.parametrize("file", GRADERS)
def test_frozen_tasks_can_be_added_again_unchanged(monte, file):
    first = monte.json("env", "add", "--eval", HERE / file, "--as", "one", "--grader", GRADERS[file])
    tasks = Path(first["path"], "tasks.jsonl")
    again = monte.json("env", "add", "--eval", tasks, "--as", "two", "--grader", GRADERS[file])
    assert read_rows(Path(again["path"], "tasks.jsonl")) == read_rows(tasks)


@pytest.mark.heavy
def test_calls_are_rewarded_in_grpo(monte, tmp_path):
    lab = Lab(monte, tmp_path, own=True)
    monte.ok("env", "add", "--training", HERE / "tool-calls/calls.jsonl", "--as", "rl", "--grader", "tool")
    task = read_rows(monte.root / "environments/rl/1/tasks.jsonl")[0]
    right, wrong = (line["reply"]["tool_calls"] for line in script_of("tool-calls/calls.jsonl")[:2])
    replies = [{"text": "", "tool_calls": right}, {"text": "", "tool_calls": wrong}, {"text": task["answer"]}]
    lab.init("--allow-other-grader").eval()
    lab.order(grade=[{"task_id": task["id"], **reply} for reply in replies])
    lab.train("--recipe", "grpo", "--source", "rl")
    assert [one["reward"] for one in lab.noted("rewards")] == [1, 0, 1]
