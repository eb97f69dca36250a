"""Several sources in one chunk, and `--epochs`."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_core.training import mixing
from support.agents import approve, outside
from support.lab import questions, write_rows

BOTH = ["--source", "train", "--source", "chat"]


def add(lab, name, rows):
    # The same ids as `train` has.
    rows = [{**row, "id": f"train-{at}"} for at, row in enumerate(rows)]
    lab.monte.ok("dataset", "add", "--from-file", write_rows(lab.folder / "rows.jsonl", rows), "--as", name)


def prompts(job):
    return [json.loads(line)["messages"][0]["content"] for line in job["lines"]]


def test_each_row_comes_once_shuffled_and_every_chunk_reads_the_same_file(own, monte):
    add(own, "chat", questions("chat", 30))
    own.init()
    own.loop(2, *BOTH)
    first, second = own.noted("jobs")
    assert sorted(prompts(first)) == sorted(row["prompt"] for row in questions("train", 50) + questions("chat", 30))
    assert {prompt.split()[0] for prompt in prompts(first)[:16]} == {"train", "chat"}
    assert len({json.loads(line)["id"] for line in first["lines"]}) == 80
    assert first["lines"] == second["lines"]

    plan = monte.json("show", "x/train@20")["plan"]
    pins = [monte.json("dataset", "show", name)["fingerprint"] for name in ("train", "chat")]
    assert {one["name"]: one["fingerprint"] for one in plan["mixture"]} == {"train@1": pins[0], "chat@1": pins[1]}
    assert "--parent can continue it only on the same rows" in monte("dataset", "delete", "chat@1").output
    own.eval("--claim")
    monte.ok("promote", "x", "--confirm", "x", "--dest", own.folder / "out")
    card = (own.folder / "out/README.md").read_text()
    assert all(word in card for word in ("train@1", "chat@1", *pins)), card


def test_a_share_repeats_a_small_source_and_a_parent_keeps_it(own, refuses):
    add(own, "chat", questions("chat", 10))
    own.init().eval()
    first = own.train(*BOTH, "--mix", "chat=50%")
    own.train(*BOTH, "--parent", first)
    before, after = own.noted("jobs")
    assert Counter((prompt.split()[0], n) for prompt, n in Counter(prompts(before)).items()) == {
        ("train", 1): 50,
        ("chat", 5): 10,
    }
    assert before["lines"] == after["lines"]
    refuses(
        own.train_args(*BOTH, "--mix", "chat=0.2", "--parent", first), "E_REFUSAL", "cannot change", "--weights-from"
    )
    refuses(own.train_args("--parent", first), "E_REFUSAL", "train@1+chat@1 to train@1", "--weights-from")


def test_every_source_is_checked_for_overlap_and_by_an_envelope(ready, monte, refuses):
    add(ready, "chat", questions("chat", 9) + questions("test", 1))
    refuses(ready.train_args(*BOTH), "E_REFUSAL", "chat@1 repeats exam prompts", "--drop-overlap")
    plan = monte.json(*ready.train_args(*BOTH, "--drop-overlap", "--dry-run"))["plan"]
    assert [(one["used"], one["dropped_rows"]) for one in plan["mixture"]] == [(50, 0), (9, 1)]
    approve(monte, "--source", "train")
    assert "source chat" in outside(monte, *ready.train_args(*BOTH, "--drop-overlap"))


def test_each_task_is_rewarded_by_its_own_environment(own):
    for name, answer in (("cats", "cat"), ("dogs", "dog")):
        rows = write_rows(own.folder / "rows.jsonl", [{"id": "same", "prompt": name, "answer": answer}])
        own.monte.ok("env", "add", "--training", rows, "--as", name)
    own.init().eval()
    own.order(grade=[{"task_id": task, "text": "dog"} for task in ("1:same", "2:same")])
    own.train("--recipe", "grpo", "--source", "cats", "--source", "dogs")
    assert sorted(json.loads(line)["id"] for line in own.noted("jobs")[0]["lines"]) == ["1:same", "2:same"]
    assert own.noted("rewards") == [{"reward": 0}, {"reward": 1}]


def test_shares_that_make_no_sense_are_refused(ready, monte, refuses):
    add(ready, "chat", questions("chat", 9))
    for flags, cause in (
        (["--mix", "train=0.5"], "several sources"),
        (["--source", "train", "--source", "train@1"], "named twice"),
        ([*BOTH, "--mix", "chta=0.5"], "no --source"),
        ([*BOTH, "--mix", "chat=20"], "cannot be 20"),
        ([*BOTH, "--mix", "chat=nan"], "cannot be nan"),
        ([*BOTH, "--mix", "chat=0.5", "--mix", "train=0.3"], "add up to 0.8"),
        ([*BOTH, "--mix", "chat=0.001"], "less than one row"),
        ([*BOTH, "--mix", "train=1e-9"], "10,000,000 rows"),
    ):
        refuses(ready.train_args(*flags), "E_REFUSAL", cause, "")
    assert monte(*ready.train_args(*BOTH, "--mix", "chat=half")).exit == 2


@pytest.mark.parametrize(
    ("flags", "steps"), [([1], 7), ([0.16], 1), ([2, "--set", "batch_size=10"], 10), ([1, "--source", "chat"], 10)]
)
def test_epochs_become_whole_steps(ready, monte, flags, steps):
    add(ready, "chat", questions("chat", 30))
    loop = ["loop", "x", "--recipe", "sft", "--source", "train", "--from-base", "--cycles", 2, "--yes"]
    assert [one["step"] for one in monte.json(*loop, "--epochs", *flags)["cycles"]] == [steps, 2 * steps]


def test_a_chunk_has_one_length(own, monte, refuses):
    own.init()
    train = ["train", "x", "--recipe", "sft", "--source", "train", "--from-base", *own.trainer]
    assert [monte(*train, *flags).exit for flags in ([], ["--steps", 1, "--epochs", 1])] == [2, 2]
    refuses([*train, "--epochs", 1], "E_REFUSAL", "rows in a step", "--set batch_size=N")
    for epochs in ("0", "nan", "inf"):
        refuses([*train, "--epochs", epochs], "E_REFUSAL", "--epochs cannot be", "above 0")


@given(st.lists(st.integers(20, 5000), min_size=2, max_size=4), st.floats(0.05, 0.9), st.data())
def test_an_epoch_has_the_share_that_was_asked_for_to_within_rounding(sizes, share, data):
    names, at = [f"s{n}@1" for n in range(len(sizes))], data.draw(st.integers(0, len(sizes) - 1))
    sizes[0] += 50_000
    assert mixing.rows_in_an_epoch(names, sizes, mixing.shares_of(names, {})) == sizes
    counts = mixing.rows_in_an_epoch(names, sizes, mixing.shares_of(names, {f"s{at}": share}))
    assert counts[0] == sizes[0]
    assert abs(counts[at] - share * sum(counts)) <= len(sizes)
