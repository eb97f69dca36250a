"""Nothing is deleted from under a run, on this machine or another."""

import shutil

import pytest

from monte_core import Workspace
from monte_core.api import Console, LoopRequest
from support.lab import wait_for

pytestmark = pytest.mark.heavy
DELETE_ROWS, DELETE_X = ["dataset", "delete", "train", "--yes"], ["experiment", "delete", "x", "--yes"]


def held_loop(lab, where):
    lab.order(**{"chunk": {"trainer": "wait"}, "baseline": {"fault": "hold"}}[where])
    process = lab.monte.start(*lab.train_args("--cycles", 2, command="loop"))
    wait_for(lambda: lab.noted("jobs" if where == "chunk" else "requests"))
    return process


@pytest.mark.parametrize("where", ["chunk", "baseline"])
def test_a_source_and_an_experiment_outlast_the_loop_that_uses_them(own_team, where):
    lab = own_team.lab.init()
    process = held_loop(lab, where)
    for machine, flags in ((own_team.ann, ["--force"]), (own_team.bob, [])):
        for command in (DELETE_ROWS, DELETE_X):
            assert machine.refusal(*command, *flags)["code"] == "E_IN_USE"
    lab.order()
    process.communicate(timeout=60)
    assert (process.returncode, len(lab.status()["cycles"])) == (0, 2)
    own_team.bob.ok(*DELETE_ROWS)
    own_team.bob.ok(*DELETE_X)


def test_a_loop_holds_its_source_between_two_runs(lab, monte):
    codes = []

    class Deleter(Console):
        def finished(self, run):
            codes.append(monte.refusal(*DELETE_ROWS)["code"])

    lab.init()
    request = LoopRequest(experiment="x", recipe="sft", source="train", steps=1, from_base=True, cycles=1)
    Workspace(monte.root, Deleter()).launch(request, yes=True)
    assert codes == ["E_IN_USE"] * 3


def test_a_lineage_continues_on_the_same_rows_under_a_new_number(lab, monte):
    lab.init().eval()
    tip = lab.train()
    assert f"warning: {tip[18:]} of x was trained on train@1" in monte.ok(*DELETE_ROWS).stderr
    assert monte.json("dataset", "add", "--from-file", lab.folder / "train.jsonl", "--as", "train")["version"] == 2
    assert monte.json("show", f"x/{lab.train('--parent', tip)[:26]}")["plan"]["resume"]


def test_a_forced_deletion_takes_no_rows_from_a_running_trainer(own_team):
    lab = own_team.lab.init()
    process = held_loop(lab, "chunk")
    own_team.bob.ok(*DELETE_ROWS, "--force")
    own_team.ann.ok("sync")
    assert (own_team.ann.root / "datasets/train/1/rows.jsonl").exists()
    lab.order()
    process.communicate(timeout=60)
    assert len(lab.status()["cycles"]) == 1


@pytest.mark.parametrize("name_is_used_again", [False, True])
def test_a_run_whose_experiment_was_deleted_by_force_says_so_and_is_kept(own_team, name_is_used_again):
    lab = own_team.lab.init()
    process = held_loop(lab, "chunk")
    own_team.bob.ok(*DELETE_X, "--force")
    if name_is_used_again:
        own_team.lab_of(own_team.bob).init()
    lab.order()
    assert "E_NOT_FOUND: x was deleted on another machine" in process.communicate(timeout=60)[1]
    assert [path.read_text() for path in own_team.ann.root.glob("deleted/x-*/runs/*/checkpoints/10/skill.txt")] == ["5"]


def test_a_machine_that_is_gone_blocks_nothing_for_good(own_team):
    lab = own_team.lab.init()
    process = held_loop(lab, "chunk")
    process.kill()
    process.communicate()
    lab.order()
    wait_for(lambda: not lab.survivors())
    shutil.rmtree(own_team.ann.root, ignore_errors=True)
    assert "--force" in own_team.bob.refusal(*DELETE_X)["fix"]
    own_team.bob.ok(*DELETE_X, "--force")
