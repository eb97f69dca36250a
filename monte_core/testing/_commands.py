"""The conformance suites for `monte_trackers` and `monte_commands`. Both work on a mock experiment."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import pytest

from monte_core.api import Json
from monte_core.testing._cli import Monte
from monte_core.testing._suite import PluginSuite, write_rows

_TRAIN = ("train", "trial", "--recipe=sft", "--source=train", "--steps=2", "--from-base", "--trainer=mock", "--yes")


class _RehearsalSuite(PluginSuite):
    @pytest.fixture(autouse=True)
    def _experiment(self, monte: Monte, tmp_path: Path) -> None:
        for name in ("dev", "test", "train"):
            rows = ({"prompt": f"{name} question {number}", "answer": "yes"} for number in range(12))
            command = ("dataset", "add", "--from-file") if name == "train" else ("env", "add", "--eval")
            monte.ok(*command, write_rows(tmp_path / f"{name}.jsonl", rows), "--as", name)
        monte.ok("experiment", "init", "trial", "--model=base", "--visible=dev", "--sealed=test", "--serving=mock")


class TrackerSuite(_RehearsalSuite):
    """Checks a tracker. Give it `name` and a fixture `recorded`: from a run's JSON to each metric's last value."""

    def test_it_stores_what_it_is_given(self, monte: Monte, recorded: Callable[[Json], dict[str, float]]) -> None:
        runs = []
        for launch in (("eval", "trial", "--yes"), _TRAIN):
            result = monte.ok(*launch, "--track", self.name, "--json")
            # A tracker's failure costs only a warning.
            assert not re.search("not tracking|the tracker .* failed", result.stderr), result.stderr
            runs.append(json.loads(result.stdout))
        baseline, chunk = runs
        assert recorded(baseline)["dev/score"] == pytest.approx(baseline["results"][0]["score"])
        assert recorded(chunk)["train/loss"] > 0


class CommandSuite(_RehearsalSuite):
    """Checks a command. Give it `name` and a fixture `arguments`, which may name the experiment `trial`."""

    def test_it_is_listed_and_shows_an_example(self, monte: Monte) -> None:
        assert self.name in monte.ok("--help").stdout.split()
        assert f"Example: monte {self.name}" in monte.ok(self.name, "--help").stdout

    def test_it_prints_only_json_when_asked(self, monte: Monte, arguments: list[object]) -> None:
        monte.ok("eval", "trial", "--yes")
        assert isinstance(monte.json(self.name, *arguments), dict | list)
