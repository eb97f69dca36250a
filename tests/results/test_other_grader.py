"""`regrade --grader`."""

import json
from pathlib import Path

REPLIES = ["spam", "It is spam.", "ham", "ham\x1b[2J"]


def records(monte):
    return {path: path.read_bytes() for path in monte.root.rglob("*.json*")}


def test_another_grader_is_tried_on_visible_answers_and_nothing_changes(tabled, monte, refuses):
    tabled.add([{"answer": "spam", "tier": "a"}, *[{"answer": "spam"}] * 2, {"answer": "ham"}]).begin(
        REPLIES, "--general"
    )
    Path("base/replies.json").unlink()
    before = records(monte)

    report = monte.json("regrade", "x/eval@0", "--grader", "contains")
    found = [(one["prompt"], one["reference"], one["stored"], one["reward"]) for one in report["disagreements"]]
    assert sorted(found) == [("dev 1", "spam", 0, 1), ("dev 3", "ham", 0, 1)]
    assert [(one["exam"], one["stored_mean"], one["mean"]) for one in report["trials"]] == [("dev@1", 0.25, 0.75)]
    assert (report["blind"], len(report["left_out"])) == (["test@1"], 1)

    Path("mine.py").write_text("def grade(task, answer):\n    return 1 / len(task['tier'])\n")
    [trial] = monte.json("regrade", "x/eval@0", "--grader", "mine.py")["trials"]
    assert (trial["ungraded"], trial["mean"]) == (3, None)
    shown = monte.ok("regrade", "x/eval@0", "--grader", "mine.py").output
    assert "ZeroDivisionError" in shown
    assert "\x1b" not in shown
    assert "test 0" not in shown
    refuses("regrade x/eval@0 --grader json", "E_REFUSAL", "json cannot take dev@1", "")
    refuses("regrade x/eval@0 --grader gone.py", "E_NOT_FOUND", "does not exist", "path")
    assert records(monte) == before


def test_options_alone_change_the_frozen_grader_and_a_judge_needs_a_yes(tabled, monte, serve, refuses):
    tabled.add([{"answer": '{"a": 1, "b": 2}'}], "--grader", "json").begin(['{"a": 1, "b": 3}'])
    assert monte.json("regrade", "x/eval@0", "--grader-set", "partial=true")["trials"][0]["mean"] == 0.5
    assert "trials" not in monte.json("regrade", "x/eval@0")

    asked = []
    url = serve(lambda *_: asked.append(1) or (200, json.dumps({"choices": [{"message": {"content": "yes"}}]})))
    args = ["regrade", "x/eval@0", "--grader", "judge", "--grader-set", f"url={url}", "--grader-set", "model=m"]
    refuses(args, "E_CONFIRM", "regrade?", "--yes")
    assert not asked
    assert (monte.json(*args, "--yes")["trials"][0]["mean"], len(asked)) == (1, 1)
