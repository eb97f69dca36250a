"""Graders that keep a process, through the CLI."""

from pathlib import Path

import pytest

from support.lab import Lab
from support.sheets import save

GRADER = """
import os, sys, time

print("loading")

def grade(task, answer):
    print("noise", sys.stdin.read())
    assert task["Prompt"] == task["messages"][-1]["content"]
    number = int(task["id"].split("-")[1])
    if task["id"].startswith("dev") and os.path.exists({faulty!r}):
        if number == 1:
            time.sleep(600)
        if number == 3:
            os._exit(9)
        if number in (5, 6, 7):
            return {{5: None, 6: "1", 7: float("nan")}}[number]
    return number / 10
"""


def test_a_hang_a_crash_or_a_bad_value_fails_only_its_own_task(monte, tmp_path):
    faulty = tmp_path / "faulty"
    faulty.touch()
    (tmp_path / "g.py").write_text(GRADER.format(faulty=str(faulty)))
    lab = Lab(monte, tmp_path, tasks=10, grader=["--grader", "g.py", "--grader-set", "timeout=2"]).init()
    (tmp_path / "g.py").write_text("The environment has its own copy.")

    error = monte.refusal("eval", "x", "--yes")
    assert error["code"] == "E_VERIFICATION"
    assert [number for number in range(10) if f"dev-{number}" in error["cause"]] == [1, 3, 5, 6, 7]

    faulty.unlink()
    baseline = lab.eval()
    assert baseline["results"][0]["score"] == pytest.approx(0.45)
    assert "loading" in monte.ok("logs", f"x/{lab.status()['runs'][0]['id']}").stdout
    frozen = Path(monte.json("env", "show", "dev")["path"])
    assert sorted(path.name for path in frozen.iterdir()) == ["grader.py", "manifest.json", "tasks.jsonl"]


def test_a_grader_that_always_hangs_ends_the_run(monte, tmp_path):
    (tmp_path / "g.py").write_text("def grade(task, answer):\n    while True:\n        pass\n")
    save(tmp_path / "rows.csv", [{"prompt": f"q {n}"} for n in range(100)])
    monte.ok("env", "add", "--eval", "rows.csv", "--as", "rows", "--grader", "g.py", "--grader-set", "timeout=0.05")
    assert "deadline of 0.05 s on 5 answers in a row" in monte.refusal("env", "check", "rows")["cause"]


def test_other_columns_reach_the_grader_however_they_are_spelled(monte, tmp_path):
    rows = [{"prompt": "q", "answer": "007", "Order ID": "007"}, {"prompt": "r", "answer": "!", "Order ID": ""}]
    save(tmp_path / "rows.csv", rows)
    (tmp_path / "g.py").write_text(
        "async def grade(task, answer):\n"
        "    assert task.get('order id', '') == task['Order ID'] and 'colour' not in task\n"
        "    return answer == (task['Order ID'] or '!')\n"
    )
    monte.ok("env", "add", "--eval", "rows.csv", "--as", "rows", "--grader", "g.py")
    assert monte.json("env", "check", "rows")["problems"] == []


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def grade(task, answer:", "SyntaxError"),
        ("def score(task, answer): return 1", "no function named grade"),
        ("def grade(answer): return 1", "two arguments"),
    ],
)
def test_a_grader_file_that_does_not_load_is_refused(monte, tmp_path, code, cause):
    save(tmp_path / "rows.csv", [{"prompt": "q"}])
    (tmp_path / "g.py").write_text(code)
    assert cause in monte.refusal("env", "add", "--eval", "rows.csv", "--as", "rows", "--grader", "g.py")["cause"]
    assert monte.json("env", "list") == []


@pytest.mark.parametrize(
    ("grader", "answer"), [("contains", "Paris"), ("choice", "B"), ("number", "\\frac{1}{2}"), ("json", '{"a": 1}')]
)
def test_each_grader_passes_its_own_references_and_fails_a_blank(monte, tmp_path, grader, answer):
    save(tmp_path / "rows.csv", [{"prompt": "q", "answer": answer}])
    monte.ok("env", "add", "--eval", "rows.csv", "--as", "rows", "--grader", grader)
    report = monte.json("env", "check", "rows")
    assert (report["references"], report["problems"]) == (1, [])
