"""What fair rivals may learn from."""

from collections import Counter

import pytest

from monte_core.api import Task
from monte_core.catalog import training_rows
from monte_core.catalog.training_rows import sample_rows
from support.lab import write_rows


def turns(*texts):
    return [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(texts)]


def sample(tmp_path, conversations, exam=(), seed=0, classes=False):
    path = write_rows(tmp_path / "rows.jsonl", ({"id": str(n), "messages": one} for n, one in enumerate(conversations)))
    return sample_rows(path, [Task(id="e", messages=turns(text)) for text in exam], seed=seed, classes=classes)


def test_an_exam_prompt_is_dropped_in_any_spelling_and_any_turn(tmp_path):
    leaks = [
        turns("WHERE is  my card?", "a"),
        turns("Where is my card?", "a", "Thanks", "b"),
        turns("Hi", "a", "where is my card?", "b"),
    ]
    found = sample(tmp_path, [*leaks, turns("Where is my PIN?", "c")], exam=["Where is my card?"])
    assert ([task.prompt for task in found.tasks], found.overlapping_rows) == (["Where is my PIN?"], 3)


def test_a_sample_is_seeded_and_keeps_each_labels_share_and_the_rare_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(training_rows, "MOST_ROWS", 100)
    labels = ["usual"] * 1500 + ["other"] * 498 + ["rare"] * 2
    rows = [turns(f"text {n}", label) for n, label in enumerate(labels)]
    found = sample(tmp_path, rows)
    assert Counter(task.answer for task in found.tasks) == {"usual": 75, "other": 25, "rare": 2}
    assert (found.labels, found.usable_rows) == (Counter(labels), 2000)
    assert found == sample(tmp_path, rows) != sample(tmp_path, rows, seed=1)


@pytest.mark.parametrize(
    ("answers", "classes", "are_labels"),
    [("aabbccddef", False, True), ("aabbccdefg", False, False), ("abc", True, True), ("aaaa", True, False)],
)
def test_answers_are_labels_when_most_recur_or_the_grader_says_so(tmp_path, answers, classes, are_labels):
    rows = [turns(f"text {n}", answer) for n, answer in enumerate(answers)]
    assert bool(sample(tmp_path, rows, classes=classes).labels) == are_labels
