"""A grader's new rule is a new revision. What pins the old one is graded as it always was."""

import shlex
import shutil
from pathlib import Path

import pytest

from compat import release
from support.lab import Lab, write_rows

ROWS = [{"answer": "spam"}, {"answer": "spam"}, {"answer": "ham"}]
REPLIES = ["This is not spam.", "spam", "ham"]
CASES = Path(__file__).parents[1] / "cases"


@pytest.mark.parametrize(
    ("grader", "case", "fingerprint"),
    [
        ("label", "label-negation", "8461cf8b7b6f87bc"),
        ("choice", "choice-explained", "0f07ff632ad72ec6"),
        ("number", "number-false-credit", "25bbe54de0597043"),
        ("json", "json-prose-around-fence", "89765372dec490a7"),
    ],
)
def test_the_old_revision_gives_the_fingerprint_that_commit_1732a15_gave(monte, grader, case, fingerprint):
    add = ["env", "add", "--eval", CASES / case / "exam.jsonl", "--as", "x", "--grader"]
    assert monte.json(*add, f"{grader}@1")["fingerprint"] == fingerprint
    assert monte.json(*add, grader)["fingerprint"] == monte.json(*add, f"{grader}@2")["fingerprint"] != fingerprint


def test_an_unknown_revision_is_refused(refuses):
    add = ["env", "add", "--eval", CASES / "label-negation/exam.jsonl", "--as", "x", "--grader", "label@3"]
    refuses(add, "E_NOT_FOUND", "has no revision '3'", "label@1 or label@2")


def test_env_check_says_what_a_newer_revision_would_change_and_how_to_move(tabled, monte):
    assert tabled.add(ROWS, "--grader", "label@1").begin(REPLIES)["results"][0]["score"] == 1
    newer = monte.json("env", "check", "dev")["newer_revision"]
    assert (newer["pinned"], newer["newest"], newer["answers"], newer["differ"]) == ("label@1", "label@2", 3, 1)
    assert "would grade 1 of 3 stored answers differently" in monte.ok("env", "check", "dev").stdout
    assert monte.json("env", "check", "test")["newer_revision"]["answers"] == 0

    monte.ok(*shlex.split(newer["command"])[1:])
    assert "newer_revision" not in monte.json("env", "check", "dev")
    assert tabled.begin(REPLIES, name="y")["results"][0]["score"] == pytest.approx(2 / 3)
    tabled.cycle(["spam", "spam", "not ham"], name="y")
    # The sealed exam pins revision 1, and is graded at dev's.
    assert tabled.claim("y")["results"][0]["score"] == pytest.approx(2 / 3)
    assert monte.json("regrade", "y/claim")["disagreements"] == []


@pytest.mark.heavy
def test_a_training_environment_is_graded_at_devs_revision(monte, tmp_path):
    lab = Lab(monte, tmp_path, own=True, grader=["--grader", "label@1"])
    lab.add("rl", 4, "--grader", "label", kind="--training")
    lab.init().eval()
    lab.order(grade=[{"task_id": "rl-1", "text": "not label-1"}])
    lab.train("--recipe", "grpo", "--source", "rl")
    assert lab.noted("rewards") == [{"reward": 1}]


def test_a_reference_that_the_deciding_revision_cannot_take_is_refused(tabled, monte, refuses):
    tabled.add([{"answer": "[1]"}], "--grader", "json@1")
    fenced = write_rows("rows.jsonl", [{"prompt": "q", "answer": "```json\n[7]\n```"}])
    monte.ok("env", "add", "--eval", fenced, "--as", "test", "--grader", "json")
    refuses(tabled.init_args([]), "E_REFUSAL", "json@1 cannot take", "the same revision")


def test_an_experiment_of_a_release_keeps_its_rule_for_thinking(monte):
    shutil.copytree(release.HERE / "release-1/root", monte.root)
    release.place_own_stack(prefix="[THINK]label-0 or label-1?[/THINK]")
    assert monte.json("experiment", "show", "open")["chat"] is None
    looped = monte.json("loop", "open", "--cycles", 1, *release.CHUNK, *release.TRAINER, "--from-base")
    assert looped["cycles"][-1]["score"] == 0
