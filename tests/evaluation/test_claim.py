"""The one claim on the sealed exam."""

import json
import shutil

import pytest

from monte_core.testing import Monte
from support.lab import Lab


def test_an_unreachable_vault_stops_only_the_claim(lab, monte, refuses):
    lab.init().eval()
    shutil.move(monte.root / "vault", monte.root / "unmounted")
    assert "without the Vault" in monte.ok(*lab.train_args()).stderr
    lab.eval()
    refuses("eval x --claim --yes", "E_STORAGE", "a claim needs the Vault", "MONTE_VAULT")
    assert lab.status()["ticket"] is None
    shutil.move(monte.root / "unmounted", monte.root / "vault")
    assert lab.eval("--claim")["admissible"]


def test_the_sealed_baseline_is_blind_until_the_claim(own, monte):
    own.add("test", 37)
    own.init().loop()
    commands = [
        "status x",
        "status",
        "show x/eval@0",
        "logs x/eval@0",
        "regrade x/eval@0",
        "experiment show x",
        "env show test",
    ]
    commands += ["diff x/eval@0 x/eval@10", "diff x/eval@0 x/eval@0", "eval x --claim --dry-run", "env check test"]
    shown = "".join(monte.ok(*command.split(), *flag).output for command in commands for flag in ([], ["--json"]))
    assert "dev question" in shown
    assert "test question" not in shown
    assert "0.216" not in shown
    own.eval("--claim")
    assert monte.json("show", "x/eval@0")["results"][1]["score"] == 8 / 37
    assert "test question" in monte.ok("diff", "x/eval@0", "x/claim").stdout


def test_there_is_one_claim_and_it_is_explicit(lab, monte):
    lab.add("second", 20)
    lab.init("--sealed", "second").eval()
    for flags in (["--claim"], ["--exam", "test"]):
        assert monte.refusal("eval", "x", "--yes", *flags)["exit"] == 3
    first, selected = (cycle["checkpoint"] for cycle in lab.loop(2)["cycles"])
    assert "implicitly" in monte.refusal("eval", "x", "--yes", "--exam", "test")["cause"]
    assert selected in monte.refusal("eval", "x", "--yes", "--exam", "test", "--checkpoint", first)["cause"]
    assert monte.refusal("eval", "x", "--yes", "--claim", "--restart")["exit"] == 3
    claim = lab.eval("--checkpoint", selected, "--exam", "test")
    assert [result["exam"] for result in claim["results"]] == ["test@1", "second@1"]
    assert monte.json("show", "x/claim")["id"] == claim["id"]
    assert lab.status()["claim"]["delta"] == claim["results"][0]["delta"]
    later = (
        ["eval", "x", "--yes", "--claim"],
        ["eval", "x", "--yes", "--rebaseline", "--serving-set", "version=2"],
        lab.train_args(),
    )
    assert [monte.refusal(*args)["code"] for args in later] == ["E_REFUSAL"] * 3


def test_a_server_that_will_not_start_spends_no_claim(own, monte):
    own.init().loop()
    (own.folder / "pids.jsonl").unlink()
    (own.folder / "pids.jsonl").mkdir()
    assert "IsADirectoryError" in monte.refusal("eval", "x", "--claim", "--yes")["cause"]
    assert own.status()["ticket"] is None


@pytest.fixture
def interrupted(own, monte):
    own.init().loop()
    own.order(fault=400, on="test question 1$")
    error = monte.refusal("eval", "x", "--claim", "--yes")
    assert (error["exit"], "test-1" in error["cause"], "test question" in error["cause"]) == (13, True, False)
    own.order()
    own.asked()
    return own


def test_an_interrupted_claim_stays_blind_and_rolls_nothing_again(interrupted, monte):
    status = interrupted.status()
    assert (status["claim"], status["baseline"][1]["score"], status["next"]) == (None, None, "monte eval x --claim")
    assert monte.refusal(*interrupted.train_args())["exit"] == 3
    assert monte.refusal("eval", "x", "--claim", "--restart", "--yes")["fix"] == "monte eval x --claim"
    assert interrupted.eval("--claim")["results"][0]["delta"]["value"] == 0.3
    assert interrupted.asked() == ["test question 1"]


def test_a_claim_restarts_once_elsewhere_with_a_new_baseline(interrupted, monte, tmp_path):
    monte.ok("push", "x")
    other = Monte(tmp_path / "other", {"MONTE_VAULT": str(monte.root / "vault")})
    assert "--restart" in other.refusal("eval", "x", "--claim", "--yes")["fix"]
    restart = ["eval", "x", "--claim", "--restart", "--yes", "--serving-set", "version_command=echo 2"]
    interrupted.order(fault=400, on="test question 2$")
    assert other.refusal(*restart)["exit"] == 13
    interrupted.order()
    assert "one restart" in monte.refusal(*restart)["cause"]
    assert "another machine" in monte.refusal("eval", "x", "--claim", "--yes")["cause"]
    assert other.json("eval", "x", "--claim", "--yes")["results"][0]["delta"]["value"] == 0.3
    assert len(interrupted.asked()) == 82
    other.ok("promote", "x", "--confirm", "x", "--dest", "out")
    assert json.loads((tmp_path / "out/monte-evidence.json").read_text())["restarted"]


def test_other_claims_survive_renaming_and_deleting(lab, monte):
    lab.init().loop()
    lab.eval("--claim")
    monte.ok("experiment", "init", "peek", "--model", lab.model, "--dev", "test", "--test", "dev")
    for name in ("x", "peek"):
        monte.ok("experiment", "delete", name, "--yes")
    monte.ok("env", "delete", "test", "--yes")
    lab.add("test", 41)
    status = lab.init().loop()
    assert (status["other_claims"], status["visible_uses"], status["claim"]) == (1, 1, None)
    assert monte.json("eval", "x", "--claim", "--dry-run")["plan"]["claim"]["other_claims"] == 1


def test_a_judge_grades_both_sides_together_at_the_claim(monte, tmp_path, monkeypatch):
    """A judge that grows kinder between the baseline and the claim must not look like a gain."""
    from monte_core.api import Grade, GraderInfo
    from monte_plugin_basics.graders import text

    mood = {"reward": 0.0}

    async def grade(self, task, answer):
        return Grade(reward=mood["reward"])

    monkeypatch.setattr(text.Exact, "info", GraderInfo(revision="moody", deterministic=False))
    monkeypatch.setattr(text.Exact, "grade", grade)
    own = Lab(monte, tmp_path, own=True).init()
    own.loop()
    mood["reward"] = 1.0
    own.asked()
    result = own.eval("--claim")["results"][0]
    assert (result["score"], result["delta"]["value"], len(own.asked())) == (1, 0, 40)
