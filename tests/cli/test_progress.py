"""What a run prints while it works."""

import re


def test_a_pipe_gets_plain_lines_with_the_time_left(lab, monte, monkeypatch):
    monkeypatch.setattr("monte_core.cli._console._PLAIN_EVERY_SECONDS", 0.05)
    lab.init().eval()
    lines = monte.ok(*lab.train_args("--set", "delay=0.1")).stderr.splitlines()
    assert lines
    assert all(re.fullmatch(r"sft to step 10: \d/10 steps, about \d+ s left", line) for line in lines)
