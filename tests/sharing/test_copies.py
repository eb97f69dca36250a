"""A data root that is copied, moved or restored."""

import shutil

import pytest

from monte_core.testing import Monte
from support.lab import wait_for

pytestmark = pytest.mark.heavy
PROMOTE = ["promote", "x", "--confirm", "x", "--dest"]


def copy(machine, name, *, as_the_release_left_it=False):
    left_out = shutil.ignore_patterns("work", *["place.json"] * as_the_release_left_it)
    return Monte(shutil.copytree(machine.root, machine.root.with_name(name), ignore=left_out), machine.env)


@pytest.fixture
def null(own_team):
    """A checkpoint that is no better than the base model, and so a claim worth trying twice."""
    own_team.lab.init().loop(1, "--set", "gain=0", "--push")
    return own_team.lab


@pytest.mark.parametrize("when", ["before the claim", "during the claim", "before the upgrade"])
def test_a_copy_neither_ends_nor_resumes_its_originals_claim(null, when):
    if when != "during the claim":
        twin = copy(null.monte, "twin", as_the_release_left_it=when == "before the upgrade")
    process, run = null.start_held_claim()
    if when == "during the claim":
        twin = copy(null.monte, "twin")
    assert ("is a copy of" in twin.ok("sync").stderr) == (when != "before the upgrade")
    assert "is a copy of" not in twin.ok("sync").stderr
    assert twin.json("show", f"x/{run}")["status"] == "running"
    null.order()
    process.communicate(timeout=60)
    null.order(skill=10)
    null.asked()

    assert twin.refusal("eval", "x", "--claim", "--yes")["exit"] == 3
    assert null.asked() == []
    for machine in (null.monte, twin):
        machine.ok("sync")
        machine.ok("fsck")
        assert machine.json("status", "x")["claim"]["run"] == run
        assert "honest null" in machine.refusal(*PROMOTE, "out")["cause"]


def test_a_copy_from_the_middle_of_a_chunk_gets_the_finished_one(null):
    null.order(trainer="wait", save=3)
    process = null.monte.start(*null.train_args("--push"))
    wait_for(lambda: null.noted("saved"))
    twin = copy(null.monte, "twin")
    twin.ok("sync")
    null.order()
    process.communicate(timeout=60)
    twin.ok("sync")
    twin.ok("fsck")
    assert twin.json("eval", "x", "--yes", "--checkpoint", null.status()["checkpoints"][-1]["name"])["step"] == 10


def test_a_copy_carries_on_a_claim_only_once_its_original_is_gone(null):
    process, run = null.start_held_claim()
    process.kill()
    process.communicate()
    null.monte.ok("stop", f"x/{run}")
    twin = copy(null.monte, "twin")
    null.order()
    null.asked()
    assert "monte adopt" in twin.refusal("eval", "x", "--claim", "--yes")["fix"]
    assert twin.refusal("adopt", "--yes")["code"] == "E_IN_USE"
    shutil.rmtree(null.monte.root)
    assert twin.refusal("adopt")["code"] == "E_CONFIRM"
    assert len(twin.json("adopt", "--yes")["originals"]) == 1
    twin.ok("eval", "x", "--claim", "--yes")
    assert null.asked() == ["test question 39"]
    assert twin.json("status", "x")["claim"]["restarted"] is False
    assert twin.json("adopt") == {"originals": [], "abandoned": []}


def test_a_copy_that_took_the_vault_along_cannot_claim_beside_its_original(lab, monte):
    lab.init().loop()
    twin = copy(monte, "twin")
    assert "Vault and all" in twin.refusal("eval", "x", "--claim", "--yes")["cause"]
    twin.ok(*lab.init_args(name="own"))
    twin.ok(*lab.train_args("--cycles", 1, name="own", command="loop"))
    twin.ok("eval", "own", "--claim", "--yes")
    lab.eval("--claim")


def test_the_same_path_on_another_host_of_the_same_name_is_a_copy(lab, monte, tmp_path, monkeypatch):
    lab.init().loop()
    carried = copy(monte, "carried").root
    shutil.rmtree(monte.root)
    carried.rename(monte.root)
    (tmp_path / "machine-id").write_text("another")
    monkeypatch.setattr("monte_core.ledger.identity._SYSTEM_ID", tmp_path / "machine-id")
    assert "monte adopt" in monte.refusal("eval", "x", "--claim", "--yes")["fix"]
    monte.ok("adopt", "--yes")
    lab.eval("--claim")


@pytest.mark.parametrize("how", ["moved", "restored in place", "on a renamed host"])
def test_the_same_data_root_resumes_its_claim_unasked(null, how, monkeypatch):
    process, _ = null.start_held_claim()
    process.kill()
    process.communicate()
    machine, root = null.monte, null.monte.root
    if how == "moved":
        machine = Monte(root.rename(root.with_name("moved")), machine.env)
    elif how == "restored in place":
        backup = shutil.copytree(root, root.with_name("backup"))
        shutil.rmtree(root)
        backup.rename(root)
    else:
        monkeypatch.setattr("os.uname", lambda: type("Name", (), {"nodename": "another"}))
    null.order()
    null.asked()
    assert "copy" not in machine.ok("eval", "x", "--claim", "--yes").stderr
    assert (null.asked(), null.survivors()) == (["test question 39"], [])


def test_a_backup_from_the_middle_of_a_run_learns_how_it_ended(null):
    process, run = null.start_held_claim()
    backup = copy(null.monte, "backup").root
    null.order()
    process.communicate(timeout=60)
    shutil.rmtree(null.monte.root)
    backup.rename(null.monte.root)
    null.monte.ok("sync")
    assert null.status()["claim"]["run"] == run
    null.monte.ok("fsck")


def test_a_backup_from_before_a_claim_can_only_restart_it(null):
    backup = copy(null.monte, "backup").root
    process, run = null.start_held_claim()
    process.kill()
    process.communicate()
    null.kill_survivors()
    shutil.rmtree(null.monte.root)
    backup.rename(null.monte.root)
    null.order()
    assert null.monte.json("adopt", "--yes")["abandoned"] == [f"x/{run}"]
    assert "--restart" in null.monte.refusal("eval", "x", "--claim", "--yes")["fix"]
    null.eval("--claim", "--restart")
    assert null.status()["claim"]["restarted"] is True


def test_a_clone_that_cannot_be_told_apart_ends_in_a_conflict_and_promotes_nothing(null, own_team):
    process, run = null.start_held_claim()
    twin = copy(null.monte, "twin", as_the_release_left_it=True)
    twin.ok("sync")
    null.monte.ok("sync")
    null.order()
    assert "disagree" in process.communicate(timeout=60)[1]
    for machine in (null.monte, twin, own_team.bob):
        assert f"runs/{run}/outcome.json" in machine.refusal("sync")["cause"]
        assert "in conflict with" in machine.refusal("fsck")["cause"]
        assert "conflict" in machine.refusal(*PROMOTE, "out")["cause"]
        assert machine.json("status", "x")["next"] == "monte fsck"
    assert "conflict" in twin.refusal("eval", "x", "--claim", "--yes")["cause"]

    [key] = twin.json("status", "x")["conflicts"]
    own_team.storage.delete(key)
    for machine in (twin, own_team.bob):
        (machine.root / f"experiments/x/runs/{run}/outcome.json").unlink()
    for machine in (null.monte, twin, own_team.bob):
        machine.ok("sync")
        machine.ok("fsck")
        assert machine.json("status", "x")["claim"]["run"] == run
