"""What the report says, without a browser."""

import html
import json
import re
import shutil

import pytest

from monte_core import Workspace
from monte_core.testing import CommandSuite, Monte
from monte_plugin_report import charts, flips
from monte_plugin_report.record import Record


class TestCommand(CommandSuite):
    name = "report"

    @pytest.fixture
    def arguments(self):
        return ["trial"]


def words(monte, folder):
    monte.ok("report", "x", "--out", folder / "x.html")
    page = re.sub(r"<(style|script)\b.*?</\1>|<[^>]+>", " ", (folder / "x.html").read_text(), flags=re.S)
    return " ".join(html.unescape(page).split())


def test_every_stage_has_its_own_verdict(lab, monte, tmp_path):
    lab.add("general", 20)
    lab.init("--guard", "general:0.3")
    assert "No verdict yet: the base model has not been scored." in words(monte, tmp_path)
    lab.eval()
    first = lab.train("--set", "gain=0", "--set", "noise=0")
    assert "No verdict yet: no checkpoint has been scored." in words(monte, tmp_path)
    lab.eval("--exam", "dev")
    page = words(monte, tmp_path)
    assert "has not passed every guard" in page and "no clear gain guard general@1: not scored" in page
    lab.eval()
    lab.train("--weights-from", first, "--smoke")
    page = words(monte, tmp_path)
    assert "the claim has not been made" in page and "Evals that repeated an earlier one, and do not count: 1." in page
    assert "1 smoke or unfinished" in page and "identical to the baseline" in page
    lab.eval("--claim")
    assert "[mock] An honest null: the sealed test does not show that post-training helped." in words(monte, tmp_path)


def test_a_loss_is_called_one_and_stages_and_cohorts_stay_apart(lab, monte, tmp_path):
    first = lab.init().loop(1)["selected"]
    lab.eval("--rebaseline", "--serving-set", "version=2")
    lab.eval("--checkpoint", lab.train("--weights-from", first, "--set", "gain=-1", "--set", "noise=0"))
    lab.eval("--claim")
    page = words(monte, tmp_path)
    assert re.search(
        r"Post-training made the model worse: on the sealed test, its score fell from 0\.\d+ to 0\.000\.", page
    )
    assert re.search("Steps 0 to 10 sft .* gain 0.05 .* Steps 10 to 20 sft .* gain -1", page)
    assert re.search(r"From the base model to the selected checkpoint, \w{8}/20 ", page)
    assert "base not scored" in page and "Other cohorts" in page


def test_without_per_task_files_there_is_no_gain_to_report(story, tmp_path):
    ignored = shutil.ignore_patterns("results", "vault", "index.sqlite")
    page = words(Monte(shutil.copytree(story.after.root, tmp_path / "root", ignore=ignored)), tmp_path)
    assert "The claim cannot be confirmed here" in page and "Some flipped tasks are not listed" in page


def test_the_dev_chart_draws_the_deltas_that_status_gives(story, monkeypatch):
    monkeypatch.setattr(charts, "_drawing", lambda axes, *size: axes)
    record = Record(Workspace(story.after.root), "x")
    axes, cycles = charts.dev_chart(record, [], 1000, 300), record.status["cycles"]
    segments = {tuple((round(x), y) for x, y in line) for lines in axes.collections for line in lines.get_segments()}
    first, second, strike = points = [(cycle["step"], cycle["delta"]["value"]) for cycle in cycles]
    bars = {tuple((cycle["step"], cycle["delta"][end]) for end in ("low", "high")) for cycle in cycles}
    assert segments == {((0, 0), first), (first, second), ((0, 0), strike), *bars}
    marks = [[(round(x), y) for x, y in line.get_xydata()] for line in axes.lines[1:]]
    assert marks == [points[:2], [strike], [(0, 0)], [second]]


@pytest.mark.parametrize(("text", "all_listed"), [("a long answer " * 30, True), ("<😀>" * 30, False)])
def test_ten_thousand_flips_fit_in_the_file(text, all_listed):
    side = {"reward": 1, "truncated": False, "text": text}
    flip = {"exam": "dev@1", "id": "a", "prompt": text, "label": None, "before": side, "after": side}
    embedded = flips.embed([{"won": [flip] * 9_999, "lost": [flip]}])
    rows = json.loads(embedded.data)
    assert len(embedded.data.encode()) <= 6_000_000
    assert (embedded.total, embedded.listed, len(rows) == 10_000) == (10_000, len(rows), all_listed)
    assert (rows[0][0], rows[0][3]) == ("lost", text[: embedded.shortened_to] + "…")


def test_a_sweeps_trials_are_a_table_of_what_differs(ready, monte, tmp_path):
    flags = ["--cycles", 2, "--try", "lr=0,1e-5,1e-3", "--try", "teacher=<b>", "--set", "noise=0"]
    best = monte.json(*ready.train_args(*flags, command="sweep"))["sweeps"][0]["trials"][2]
    table = words(monte, tmp_path).partition("Trial Settings Cycles")[2]
    assert re.search(r"1 lr.0 teacher.<b> 0 failed the chunk changed no weights", table), table
    assert re.search(rf"not in the best third Trial 3 .{{,40}} 2 {best['score']:.3f} .{{,40}} selected finished", table)
