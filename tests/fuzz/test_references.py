"""Reference answers, and the names of sources, runs and checkpoints."""

import json
import shutil

import pytest

from monte_core.ledger.manifests import Ref
from monte_core.tables.references import are_sets, labels_in, read_answer, take_reference
from support.fuzzing import edited, fuzz, reshaped, succeeds, text
from support.lab import write_rows

CALL = {"name": "find", "arguments": {"n": [1, {"a": None}]}}
ANSWERS = {
    "exact": ["Paris", ["puppy", "pup"], "<think>so</think>Paris"],
    "contains": ["Paris", ["a", 1]],
    "label": ["lost card", "1.10", ["spam", "ham"]],
    "labels": ["late, lost", ["late", "lost"], "['late' 'lost']"],
    "choice": ["B", "(b)", "tin"],
    "number": ["1,234.5", "so #### 72", "50%"],
    "json": [{"a": [1, 2.5, None]}, '{"a": "b"}'],
    "tool": [CALL, [CALL, CALL], f"<tool_call>{json.dumps(CALL)}</tool_call>"],
}
PROMPT = "Which?\nA. wool\nB. tin"


def answer(chance, grader):
    sample = chance.choice(ANSWERS[grader])
    if isinstance(sample, str):
        return edited(chance, sample) if chance.random() < 0.7 else text(chance)
    return chance.choice([json.dumps, lambda cell: cell])(reshaped(chance, sample, [*CALL, "function", "parameters"]))


def test_an_answer_becomes_a_reference_or_none():
    def make(chance):
        cells = [answer(chance, chance.choice(list(ANSWERS))) for _ in range(2)]
        return *cells, chance.random() < 0.5, chance.choice([None, "text", "letters", "values", "calls"])

    def takes(case):
        cell, others, typed, compares = case
        read = read_answer(cell, typed=typed)
        task = {"messages": [{"role": "user", "content": PROMPT}], "answer": read, "accepted_answers": others}
        take_reference(task, compares)
        assert all(labels_in(read))
        assert not are_sets([read, read])
        assert task.get("answer", "none").strip()
        return task.get("answer") == read

    fuzz(make, takes, inputs=1000, share=0.3)


@pytest.mark.parametrize("grader", ANSWERS)
def test_a_reference_that_is_added_can_be_graded(monte, tmp_path, grader):
    def takes(cell):
        shutil.rmtree(monte.root, ignore_errors=True)
        rows = [{"id": n, "prompt": PROMPT, "answer": one} for n, one in enumerate([cell, ANSWERS[grader][0]])]
        file = write_rows(tmp_path / "rows.jsonl", rows)
        if added := succeeds(monte, "env", "add", "--eval", file, "--as", "e", "--grader", grader):
            result = monte("env", "check", "e")
            assert "Error" not in result.output, result.output
        return added

    def make(chance):
        # Each long formula would use up the 5 CPU seconds that `number` gives it.
        return str(answer(chance, grader))[:40] if grader == "number" else answer(chance, grader)

    fuzz(make, takes, inputs=3 if grader == "number" else 8, share=0.1)


def test_a_stored_key_names_a_source_or_nothing():
    def takes(key):
        ref = Ref.parse(key)
        assert ref is None or Ref.parse(ref.key) == ref
        return ref

    fuzz(lambda chance: edited(chance, "datasets/train/12"), takes, inputs=1000, share=0.05)


def test_a_name_is_found_or_refused(lab, monte):
    lab.init().eval()
    checkpoint = lab.train()
    run = checkpoint.partition("/")[0]
    commands = [
        (["env", "show"], "dev@1"),
        (["env", "install"], "dev@1"),
        (["dataset", "show"], "train@1"),
        (["status"], "x"),
        (["experiment", "show"], "x"),
        (["show"], "x/eval@0"),
        (["logs"], f"x/{run}"),
        (["diff", "x/eval@0"], "x/train@10"),
        (["recipe", "show"], "sft"),
        (["eval", "x", "--dry-run", "--checkpoint"], checkpoint),
        (lab.train_args("--dry-run", "--parent"), checkpoint),
        (lab.train_args("--dry-run", "--source"), "train@1"),
        (["env", "add", "--eval", "dev.jsonl", "--as", "e", "--grader"], "label@1"),
    ]

    def make(chance):
        command, name = chance.choice(commands)
        return *command, edited(chance, name, ["@", "/", "@0", "@01", "@²", "~"]) if chance.random() < 0.85 else name

    fuzz(make, lambda args: succeeds(monte, *args), inputs=60, share=0.08)
