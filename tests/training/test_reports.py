"""Telling a trainer that reports sparsely from one that stopped short."""

import json

import pytest

from monte_plugin_basics.mock import MockTrainer


@pytest.mark.parametrize(
    ("start", "end", "reported", "finished"),
    [
        (0, 10, [1], True),
        (0, 19, [1, 10], True),
        (15, 25, [16], True),
        (15, 25, [20], True),
        (0, 20, [1, 10], False),
        (0, 10, [1, 2, 3, 4, 5, 6, 7, 8, 9], False),
        (15, 45, [20, 30], False),
        (100, 200, [101, 110], False),
    ],
)
def test_a_chunk_fails_only_when_another_report_was_due(lab, monte, monkeypatch, start, end, reported, finished):
    def train(self, job, host, real=MockTrainer.train):
        real(self, job, host)
        job.metrics.write_text("".join(json.dumps({"step": step, "loss": 1}) + "\n" for step in reported))

    lab.init().eval()
    parent = ["--parent", lab.train("--steps", start)] if start else []
    monkeypatch.setattr(MockTrainer, "train", train)
    result = monte(*lab.train_args("--steps", end - start, *parent))
    assert result.exit == (0 if finished else 13)
    assert ("stopped at step" in result.stderr) != finished
