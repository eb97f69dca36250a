import json
import shlex
from pathlib import Path

import attrs
import pytest

from support.sheets import save

# Banking77's awkward labels, and one so rare that some splits lack it.
LABELS = ["card_not_working", "virtual_card_not_working", "reverted_card_payment?", "Refund_not_showing_up"]
TICKETS = [{"text": f"\nticket {n % 190}", "category": LABELS[n % 190 % 4]} for n in range(199)]
TICKETS.append({"text": "ticket 3", "category": "rare"})
START = ["--name", "bank", "--model", "some/model", "--serving", "mock"]


def run(monte, command, *flags):
    return monte.json(*shlex.split(command)[1:], *flags)


def fingerprints(monte):
    return {one["name"]: one["fingerprint"] for shelf in ("env", "dataset") for one in monte.json(shelf, "list")}


def first_row(monte, shelf, name):
    folder = Path(monte.json(shelf, "show", name)["path"])
    return json.loads(next(folder.glob("*.jsonl")).read_bytes().splitlines()[0])


def test_it_stands_for_the_commands_that_it_prints(monte, tmp_path):
    save(tmp_path / "all.csv", TICKETS)
    printed = monte.ok("quickstart", "all.csv", *START, "--grader", "label", "--max-tokens", 9).stdout.splitlines()
    by_hand = attrs.evolve(monte, root=tmp_path / "by hand")
    for line in printed:
        if line.startswith("$ "):
            run(by_hand, line[2:])
    assert fingerprints(monte) == fingerprints(by_hand)
    assert fingerprints(monte).keys() == {"bank-dev", "bank-test", "bank-train", "general-sample"}
    exams = monte.json("experiment", "show", "bank")["exams"]
    assert exams == by_hand.json("experiment", "show", "bank")["exams"]
    assert [(exam["tasks"], exam["sampling"]["max_tokens"]) for exam in exams] == [(30, 9), (50, 9), (64, 12)]

    labels = sorted([*LABELS, "rare"])
    assert monte.json("env", "show", "bank-dev")["grader_options"] == {"labels": labels}
    for shelf, name in (("env", "bank-dev"), ("env", "bank-test"), ("dataset", "bank-train")):
        assert first_row(monte, shelf, name)["messages"][0]["content"].endswith(", ".join(labels))
    assert monte.json("env", "check", "bank-test")["ok"]

    run(monte, printed[-1].removeprefix("next: "), "--yes")
    monte.ok("eval", "bank", "--claim", "--yes")
    assert monte.json("status", "bank")["claim"]["verdict"] == "improved"
    assert monte.refusal("quickstart", "all.csv", *START)["code"] == "E_EXPERIMENT_EXISTS"
    assert len(monte.json("env", "list")) == 3


def test_a_given_system_prompt_is_kept(monte, tmp_path):
    save(tmp_path / "all.csv", TICKETS)
    monte.ok("quickstart", "all.csv", *START, "--grader", "label", "--system", "Route it.")
    assert first_row(monte, "env", "bank-dev")["messages"][0]["content"] == "Route it."


def test_labels_under_the_exact_grader_get_a_warning(monte, tmp_path):
    save(tmp_path / "all.csv", TICKETS)
    assert "--grader label" in monte.ok("quickstart", "all.csv", *START).stderr


@pytest.mark.parametrize(("columns", "recipe"), [({}, "grpo"), ({"chosen": "short", "rejected": "long"}, "dpo")])
def test_rows_without_answers_lead_to_their_own_method(monte, tmp_path, columns, recipe):
    save(tmp_path / "all.csv", [{"prompt": f"q {n}", **columns} for n in range(40)])
    (tmp_path / "brief.py").write_text("def grade(task, answer):\n    return -len(answer)\n")
    following = monte.json("quickstart", "all.csv", *START, "--grader", "brief.py")["next"]
    assert f"--recipe {recipe} " in following
    assert run(monte, following, "--dry-run")["config_hash"]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([*TICKETS, {"text": "last", "category": ""}], [], "all.csv, row 202: the answer is blank"),
        ([{"question": "q", **row} for row in TICKETS], [], "the columns found are question, text, category"),
        (TICKETS, ["--dev", 100, "--test", 100], "too few"),
        (TICKETS, ["--model", "./gone"], "not a model folder"),
        (TICKETS, ["--grader", "lable"], "lable"),
        (TICKETS, ["--grader", "broken.py"], "does not load"),
        (TICKETS, ["--name", "Bank"], "cannot be a name"),
        (TICKETS, ["--sampling", "other:top_p=0.5"], "not an exam"),
    ],
)
def test_a_refusal_leaves_nothing(monte, tmp_path, rows, flags, message):
    save(tmp_path / "all.csv", rows)
    (tmp_path / "broken.py").write_text("import not_installed")
    assert message in monte.refusal("quickstart", "all.csv", *START, *flags)["cause"]
    assert monte.json("env", "list", "--stored") == monte.json("dataset", "list") == []
    assert monte.json("experiment", "list") == list(monte.root.glob("splits/*")) == []
