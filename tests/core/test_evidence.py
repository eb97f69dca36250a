"""What counts: smoke runs, cohorts, first evals, cycles, guards, selection and the claim."""

import json
import shutil

import pytest

from monte_core.testing import Monte
from support.lab import Lab


def test_a_smoke_run_is_not_evidence(lab, monte):
    lab.init()
    run = lab.eval("--smoke")
    assert [(result["exam"], result["tasks"]) for result in run["results"]] == [("dev@1", 8)]
    assert (run["admissible"], run["estimated_seconds"] > 0) == (False, True)
    checkpoint = lab.train("--smoke")
    assert checkpoint.endswith("/2")
    assert monte.refusal(*lab.train_args())["code"] == "E_NO_BASELINE"
    assert monte.refusal("eval", "x", "--yes", "--smoke", "--exam", "test")["exit"] == 3
    assert monte.refusal("show", "x/eval@0")["exit"] == 9
    lab.eval()
    assert "smoke" in monte.refusal("eval", "x", "--yes", "--checkpoint", checkpoint)["cause"]
    assert "smoke" in monte.refusal(*lab.train_args("--parent", checkpoint))["cause"]
    assert lab.eval()["checkpoint"] is None
    assert monte.ok("status", "x").stdout.count("[not evidence]") == 3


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


def test_cohorts(lab, monte):
    first = lab.init().loop(2)["selected"]
    error = monte.refusal("eval", "x", "--yes", "--serving-set", "version=2")
    assert (error["exit"], "version: 1 -> 2" in error["cause"], "--rebaseline" in error["fix"]) == (5, True, True)
    assert monte.refusal("eval", "x", "--yes", "--rebaseline")["exit"] == 3
    assert lab.eval("--serving-set", "version=2", "--rebaseline")["results"][1]["score"] is None
    assert (lab.status()["cohort"]["version"], lab.status()["selected"]) == ("1", first)
    assert monte.json("eval", "x", "--claim", "--dry-run")["plan"]["checkpoint"] == first
    assert lab.eval("--step", 10)["plan"]["cohort"]["version"] == "2"
    status = lab.status()
    assert ([cycle["step"] for cycle in status["cycles"]], status["other_cohorts"][0]["version"]) == ([10], "1")
    assert status["selected"].endswith("/10")
    assert monte.refusal("diff", f"x/{status['runs'][0]['id']}", f"x/{status['runs'][-1]['id']}")["exit"] == 5


def test_only_the_first_eval_counts(own):
    own.init().eval()
    own.train()
    own.order(prefix="wrong ")
    own.eval()
    own.order()
    own.asked()
    retry = own.eval()["results"][0]
    assert (retry["delta"]["value"], retry["counts"], len(own.asked())) == (0.3, False, 40)
    assert [(cycle["delta"]["value"], cycle["strike"]) for cycle in own.status()["cycles"]] == [(-0.2, True)]


def test_an_ancestor_scored_late_is_no_cycle_but_can_be_selected(own):
    own.init().eval()
    parent = own.train()
    child = own.train("--weights-from", parent, "--set", "gain=0")
    sibling = own.train()
    for checkpoint in (child, sibling, parent):
        own.eval("--checkpoint", checkpoint)
    status = own.status()
    assert [cycle["checkpoint"] for cycle in status["cycles"]] == [child, sibling]
    assert status["selected"] == parent, "ties go to the earliest step, then the earliest run"


def test_a_guard_must_be_passed(own, monte):
    own.add("safety", 40)
    own.init("--guard", "safety:0.15").eval()
    weak, strong = own.train("--set", "gain=2"), own.train("--set", "gain=6")
    own.eval("--checkpoint", weak, "--exam", "dev")
    assert own.status()["selected"] is None
    assert "guard" in monte.refusal("eval", "x", "--claim", "--yes")["cause"]
    own.eval("--checkpoint", weak, "--exam", "safety")
    assert own.status()["selected"] == weak
    own.order(prefix="wrong ", on="safety")
    dev, guard = own.eval("--checkpoint", strong)["results"]
    assert (dev["delta"]["value"], guard["delta"]["value"], guard["guard"]) == (0.6, -0.2, "inconclusive")
    own.order()
    own.eval("--checkpoint", strong)
    assert own.status()["selected"] == weak


def test_repeats_and_repeated_prompts_change_the_method(lab, monte, tmp_path):
    lab.init("--repeats", 3, "--temperature", 1)
    run = lab.loop()["cycles"][0]
    assert run["delta"]["method"] == "t"
    assert len((lab.run_folder(run["run"]) / "results/dev.jsonl").read_text().splitlines()) == 120
    rows = [{"id": n, "prompt": "Same" + " " * n + f" question {n % 3}", "answer": "a"} for n in range(60)]
    (tmp_path / "same.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monte.ok("env", "add", "--eval", "same.jsonl", "--as", "dev")
    cycle = lab.init(name="y").loop(name="y")["cycles"][0]
    assert (cycle["delta"]["low"], cycle["strike"]) == (None, True)
    assert "too few tasks or clusters" in monte.ok("status", "y").stdout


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


def test_without_per_task_files_a_delta_is_unpaired_and_never_promotes(own, monte):
    own.init().loop()
    claim = own.eval("--claim")
    shutil.rmtree(own.run_folder(claim["id"]) / "results")
    assert own.status()["claim"]["delta"]["method"] == "tango", "restored from the Vault"
    shutil.rmtree(own.run_folder(claim["id"]) / "results")
    shutil.rmtree(monte.root / "vault/records")
    delta = own.status()["claim"]["delta"]
    assert (delta["method"], delta["value"], delta["p_value"]) == ("unpaired", pytest.approx(0.3), None)
    assert "unpaired" in monte.ok("status", "x").stdout
    assert "unpaired" in monte.refusal("promote", "x", "--confirm", "x", "--dest", "out")["cause"]


@pytest.mark.parametrize("damage", [None, b"not a database" * 99, "flip"])
def test_status_is_the_same_whatever_happens_to_the_index(lab, monte, damage):
    lab.init().loop(2)
    before, index = monte.ok("status", "x").stdout, monte.root / "index.sqlite"
    data = index.read_bytes()
    index.unlink()
    if damage:
        assert b"monte eval x" in data
        index.write_bytes(data.replace(b"monte eval x", b"monte evil x") if damage == "flip" else damage)
    assert monte.ok("status", "x").stdout == monte.ok("status", "x").stdout == before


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


def test_a_mock_smoke_run_does_not_make_an_experiment_mock(own, monte):
    own.init()
    monte.ok(
        "train",
        "x",
        "--yes",
        "--smoke",
        "--trainer",
        "mock",
        "--recipe",
        "sft",
        "--source",
        "train",
        "--steps",
        1,
        "--from-base",
    )
    assert not own.eval()["mock"]


def test_the_mock_setting_acts_like_the_flag(lab, monte):
    monte.ok("config", "set", "serving", "mock")
    monte.ok("experiment", "init", "x", "--model", "never/looked-up", "--dev", "dev", "--test", "test")
    assert lab.eval()["mock"]
