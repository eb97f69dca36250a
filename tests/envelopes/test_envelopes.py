"""Envelopes at the command line and through `Workspace`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from threading import Barrier

import pytest

from monte_core import Workspace
from monte_core.api import Choice, Console, EvalRequest, LoopRequest, Refusal, TrainRequest
from monte_core.boxes.records import BoxRecord, Rental
from monte_core.envelopes import rules as envelopes
from monte_core.ledger.encoding import new_id, now, write_record
from support.agents import approve, outside, shown, widening
from support.lab import questions, wait_for, write_rows

CHUNK = {"experiment": "x", "recipe": "sft", "source": "train", "steps": 10, "from_base": True}


def used(monte):
    return tuple(shown(monte)["used"][unit] for unit in ("runs", "steps"))


def record_box(monte, price):
    """A box as `box up` or `box add` records it. Nothing ever connects to it."""
    tag = new_id()
    rental = price and Rental(type="gpu", region="here", price=price, idle_minutes=30, max_hours=12)
    record = BoxRecord(tag=tag, name="gpu", provider="ssh", options={}, launched=now(), folder="~", rental=rental)
    write_record(monte.root / "boxes" / tag / "box.json", record)


def test_create_shows_the_terms_and_asks_and_only_close_ends_it(lab, monte):
    lab.init()
    flags = ["--hours", 8, "--runs", 4, "--spend", 20, "--recipe", "sft", "--allow-set", "lr"]
    asked = monte("envelope", "create", "x", *flags)
    assert asked.exit == 7
    for words in ("8 h", "4 runs", "$20.00", "train@1", "may set   lr", "run monte eval x first"):
        assert words in asked.stderr
    assert monte.json("envelope", "list") == []
    assert monte.refusal("envelope", "show", "x")["exit"] == 9
    for bad in (["--hours", 0], ["--hours", "nan"], ["--runs", -1], ["--spend", "inf"], ["--source", "dev"]):
        assert monte.refusal("envelope", "create", "x", "--hours", 1, "--yes", *bad)["exit"] == 3

    made = approve(monte, *flags)
    assert (made["state"], made["ceilings"]) == ("active", {"runs": 4, "steps": None, "spend": 20})
    assert "widened" in outside(monte, "envelope", "create", "x", "--hours", 99, "--yes")
    assert "sealed" in outside(monte, "eval", "x", "--yes")
    assert "sealed" in outside(monte, *lab.train_args("--cycles", 1, command="loop"))
    assert not lab.status()["runs"]
    assert monte.json("envelope", "close", "x")["state"] == "closed"
    assert lab.eval()["alias"] == "eval@0"
    approve(monte)
    assert [one["state"] for one in monte.json("envelope", "list")] == ["closed", "active"]
    assert "0 of 4" in monte.ok("envelope", "list").stdout


def test_a_launch_reserves_all_that_it_needs_or_is_refused(ready, monte):
    approve(monte, "--runs", 5, "--steps", 35)
    assert "needs 6" in outside(monte, *ready.train_args("--cycles", 3, command="loop"))
    assert "needs 36" in outside(monte, *ready.train_args("--cycles", 2, "--steps", 18, command="loop"))
    ready.loop(2, "--dry-run")
    assert monte.refusal(*[word for word in ready.train_args() if word != "--yes"])["exit"] == 7
    assert monte.refusal(*ready.train_args("--recipe", "dpo"))["exit"] == 3
    assert used(monte) == (0, 0)

    class Intruder(Console):
        def finished(self, run):
            seen.append((used(monte), outside(monte, *ready.train_args("--steps", 16))))

    seen = []
    Workspace(monte.root, Intruder()).launch(LoopRequest(**CHUNK, cycles=2), yes=True)
    assert seen == [((4, 20), "the envelope has 15 of its 35 steps left, and this needs 16")] * 4
    ready.train("--smoke", "--steps", 1000)
    assert used(monte) == (5, 22)
    assert "0 of its 5 runs" in outside(monte, "eval", "x", "--yes", "--dry-run")
    text = monte.ok("envelope", "show", "x").stdout
    for words in ("5 of 5", "22 of 35", "sft on train@1, 10 steps from base", "dev@1 +0.", "loop --cycles 3"):
        assert words in text


def test_it_never_covers_a_sealed_exam_a_promotion_or_a_deletion(ready, monte):
    checkpoint = ready.loop()["selected"]
    approve(monte)
    attempts = [
        ["eval", "x", "--claim", "--yes"],
        ["eval", "x", "--checkpoint", checkpoint, "--exam", "test", "--yes"],
        ["eval", "x", "--rebaseline", "--serving-set", "version=2", "--yes"],
        ["eval", "x", "--claim", "--remote", "--yes"],
        ["promote", "x", "--confirm", "x", "--dest", "out"],
        ["experiment", "delete", "x", "--yes"],
        ["prune", "x", "--yes"],
        ["dataset", "delete", "train", "--yes"],
        ["env", "delete", "test", "--yes"],
    ]
    for args in attempts:
        error = monte.refusal(*args)
        assert (error["exit"], error["fix"]) == (17, "monte envelope close x")
    assert monte.refusal("eval", "x", "--max-tokens", 9, "--yes")["exit"] == 4
    assert len(shown(monte)["refused"]) == len(attempts) + 1
    assert ready.status()["ticket"] is None
    monte.ok("envelope", "close", "x")
    assert ready.eval("--claim")["alias"] == "claim"


def test_recipes_sources_and_settings_are_as_they_were_approved(ready, monte, tmp_path):
    inherited = ready.train("--set", "gain=0.1")
    (recipe := tmp_path / "slow.yaml").write_text("algorithm: sft\nsettings: {lr: 1e-4}\n")
    approve(monte, "--recipe", "sft", "--recipe", "slow.yaml", "--source", "train", "--allow-set", "batch_*")

    def refused(*flags):
        return outside(monte, *ready.train_args("--dry-run", *flags))

    def plan(*flags):
        return monte.json(*ready.train_args("--dry-run", *flags))["plan"]

    assert plan("--recipe", recipe, "--set", "batch_size=2", "--set", "lr=0.0001")["settings"]["batch_size"] == 2
    assert plan("--parent", inherited, "--set", "gain=0.1")["settings"]["gain"] == 0.1
    assert "gain" in refused("--weights-from", inherited, "--set", "gain=0.1")
    assert "lr" in refused("--recipe", recipe, "--set", "lr=1")
    assert "command" in refused("--trainer", "command", "--set", "command=true")
    assert "launcher" in refused("--launcher-set", "pass_env=HOME")
    assert "serving" in outside(monte, "eval", "x", "--serving", "command", "--serving-set", "command=true")
    monte.ok("eval", "x", "--serving", "mock", "--dry-run")
    assert "dpo" in refused("--recipe", "dpo")
    assert "does not allow" in refused("--recipe", tmp_path / "train.jsonl")
    recipe.write_text("algorithm: sft\nsettings: {lr: 1}\n")
    assert "has changed" in refused("--recipe", recipe)

    monte.ok("dataset", "add", "--from-file", write_rows("new.jsonl", questions("new", 9)), "--as", "train")
    assert "train@2" in refused()
    assert plan("--source", "train@1")["source"] == "train@1"
    monte.ok("envelope", "close", "x")
    approve(monte, "--source", "train@1", "--allow-own-data")
    monte.ok("dataset", "add", "--from-file", "new.jsonl", "--as", "mine")
    assert plan("--source", "mine")["source"] == "mine@1"
    assert "train@2" in refused()


def test_an_untrusted_request_is_held_tighter_by_the_core_itself(ready, monte):
    workspace = Workspace(monte.root)
    with pytest.raises(Refusal, match="no open envelope"):
        workspace.plan(TrainRequest(**CHUNK, agent=True))
    approve(monte, "--allow-set", "*")
    for request in (
        TrainRequest(**CHUNK, agent=True, trainer="command"),
        TrainRequest(**CHUNK, agent=True, settings={"teacher": "name"}),
        TrainRequest(**CHUNK, agent=True, settings={"policy": {"model_name": "name"}}),
        TrainRequest(**CHUNK, agent=True, launcher=Choice(options={"pass_env": "HOME"})),
        TrainRequest(**CHUNK, agent=True, track=["wandb"]),
        EvalRequest(experiment="x", agent=True, serving=Choice(options={"delay": "1"})),
        EvalRequest(experiment="x", agent=True, model="."),
    ):
        with pytest.raises(Refusal, match="E_ENVELOPE"):
            workspace.plan(request)
    with ThreadPoolExecutor(1) as pool, pytest.raises(Refusal, match="main thread"):
        pool.submit(workspace.launch, TrainRequest(**CHUNK), yes=True).result()


def test_spend_refuses_what_has_no_price(ready, monte):
    record_box(monte, None)
    approve(monte, "--spend", 5, "--allow-set", "launcher*")
    assert "no price" in outside(monte, *ready.train_args("--remote"))
    assert "no price" in outside(monte, *ready.train_args("--launcher", "slurm"))
    ready.train()
    assert shown(monte)["used"]["spend"] == 0


def test_twenty_threads_cannot_reserve_more_than_the_ceiling(ready, monte, monkeypatch):
    """The experiment's own lock would hide a race here, so each reservation is held without launching."""
    approve(monte, "--steps", 75)
    together = Barrier(20, timeout=120)

    def hold(*args, **flags):
        together.wait()
        return "reserved"

    def reserve(_):
        together.wait()
        try:
            return Workspace(monte.root).launch(TrainRequest(**CHUNK, box="gpu"), yes=True)
        except Refusal as refusal:
            together.wait()
            return refusal.code

    def dawdle(*args, check=envelopes.require_room):
        check(*args)
        time.sleep(0.2)

    monkeypatch.setattr(envelopes, "require_room", dawdle)
    record_box(monte, 1)
    monkeypatch.setattr("monte_core.remote.run.launch_on_box", hold)
    with ThreadPoolExecutor(20) as pool:
        assert sorted(pool.map(reserve, range(20))) == ["E_ENVELOPE"] * 13 + ["reserved"] * 7
    assert used(monte) == (0, 0)


def test_an_eval_is_stopped_at_the_spend_ceiling_and_idle_time_counts(lab, monte):
    lab.init("--serving-set", "delay=0.001").eval()
    record_box(monte, 3600)

    def attempt(dollars):
        approve(monte, "--spend", dollars, "--allow-set", "serving.delay")
        outside(monte, "eval", "x", "--serving-set", "delay=500", "--yes")
        return shown(monte)["runs"]

    dollars = widening(monte, attempt)
    envelope = shown(monte)
    [run] = envelope["runs"]
    assert (run["status"], run["error"]["code"], envelope["state"]) == ("stopped", "E_ENVELOPE", "active")
    outcome = json.loads((lab.run_folder(run["id"]) / "outcome.json").read_text())
    lasted = datetime.fromisoformat(outcome["time"]) - datetime.fromisoformat(envelope["created"])
    assert dollars - 0.01 <= lasted.total_seconds() <= envelope["used"]["spend"] + 0.01
    assert "is spent" in outside(monte, *lab.train_args())
    closed = monte.json("envelope", "close", "x")["used"]["spend"]
    assert envelope["used"]["spend"] < closed == shown(monte)["used"]["spend"]


@pytest.mark.heavy
def test_a_trainer_is_stopped_at_the_windows_end_and_failures_count(own, monte):
    own.init().eval()
    approve(monte, "--allow-set", "command")
    own.order(trainer="crash")
    assert monte.refusal(*own.train_args())["exit"] == 13
    envelope = monte.json("envelope", "close", "x")
    assert envelope["used"] == {"runs": 1, "steps": 10, "spend": 0, "seconds": envelope["runs"][0]["seconds"]}
    assert envelope["used"]["seconds"] > 0
    assert not envelope["refused"]
    own.order(trainer="wait")

    def attempt(seconds):
        approve(monte, "--allow-set", "command", hours=seconds / 3600)
        outside(monte, *own.train_args("--cycles", 3, command="loop"))
        return len(own.noted("jobs")) == 2

    widening(monte, attempt)
    envelope = shown(monte)
    assert (envelope["state"], [run["status"] for run in envelope["runs"]]) == ("expired", ["stopped"])
    assert used(monte) == (1, 10)
    assert not own.survivors()
    assert "window ended" in outside(monte, *own.train_args())
    assert "sealed" in outside(monte, "eval", "x", "--claim", "--yes")
    approve(monte)
    assert [one["state"] for one in monte.json("envelope", "list")][-2:] == ["closed", "active"]


@pytest.mark.heavy
def test_a_killed_loop_gives_back_only_what_it_never_started(ready, monte):
    approve(monte, "--allow-set", "delay")
    with monte.start(*ready.train_args("--cycles", 3, "--set", "delay=60", command="loop")) as loop:
        wait_for(lambda: shown(monte)["runs"] or loop.poll() is not None)
        assert used(monte) == (6, 30)
        loop.kill()
    assert used(monte) == (1, 10)
