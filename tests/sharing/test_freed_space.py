"""`prune` reports the space that it freed."""

import pytest

from support.lab import wait_for


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_weights_that_the_vault_links_to_free_nothing(lab, monte):
    lab.init().eval()
    pushed = lab.train("--push")
    result = monte.ok("prune", "x")
    assert "still take space" in result.stderr
    monte.ok("pull", "x")
    # A download is a copy of its own.
    size = size_of(lab.run_folder(pushed) / "checkpoints")
    assert monte.json("prune", "x")["bytes"] == size > 0


def test_only_unlinked_weights_are_counted(lab, monte):
    lab.init().eval()
    only_here = lab.train()
    pushed = lab.train("--parent", only_here, "--push")
    size = size_of(lab.run_folder(only_here) / "checkpoints")
    pruned = monte.json("prune", "x", "--yes")
    assert sorted(pruned["pruned"]) == [only_here, pushed]
    assert pruned["bytes"] == size > 0


def test_a_mistyped_name_leaves_nothing_behind(lab, monte):
    lab.init()
    for name in ("x/train@10", "", "../../elsewhere"):
        assert monte.refusal("prune", name)["code"] == "E_NOT_FOUND"
    assert not (monte.root / "locks").exists()


def on_disk(folder):
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values())


def test_superseded_weights_are_freed_in_the_vault_too(own, monte):
    *superseded, tip = (cycle["checkpoint"] for cycle in own.init().loop(3, "--set", "gain=2", "--push")["cycles"])
    assert "--vault frees the superseded ones" in monte.ok("prune", "x").stderr
    before = on_disk(monte.root / "vault")
    assert monte.refusal("prune", "x", "--vault")["code"] == "E_CONFIRM"
    assert on_disk(monte.root / "vault") == before
    [files] = monte.root.glob("vault/records/*/files")
    before = on_disk(files)
    pruned = monte.json("prune", "x", "--vault", "--yes")
    assert pruned["lost"] == superseded
    assert pruned["bytes"] == pruned["vault_bytes"] == before - on_disk(files) > 0
    assert monte.json("prune", "x", "--vault")["vault_bytes"] == 0
    monte.ok("fsck")
    own.train("--parent", tip)
    own.eval("--claim")
    monte.ok("promote", "x", "--confirm", "x", "--dest", "out")


def test_linked_weights_count_once_and_the_selection_and_a_stages_start_stay(lab, monte):
    lab.init().eval()
    spare = lab.train("--set", "gain=0.01", "--push")
    best = lab.train("--weights-from", spare, "--set", "gain=0.5", "--push")
    lab.eval()
    start = lab.train("--weights-from", best, "--set", "gain=-0.5", "--push")
    lab.train("--weights-from", start, "--set", "gain=0.01", "--push")
    size = size_of(lab.run_folder(spare) / "checkpoints")
    pruned = monte.json("prune", "x", "--vault", "--yes")
    assert (pruned["lost"], pruned["bytes"], pruned["vault_bytes"]) == ([spare], size, size)


@pytest.mark.heavy
def test_nothing_goes_from_the_vault_while_another_machine_runs_nor_comes_back_later(own_team):
    lab, bob = own_team.lab, own_team.bob
    first = lab.init().loop(2, "--push")["cycles"][0]["checkpoint"]
    lab.asked()
    lab.order(fault="hold")
    process = bob.start("eval", "x", "--checkpoint", first, "--yes")
    wait_for(lambda: lab.noted("requests"))
    assert own_team.ann.refusal("prune", "x", "--vault", "--yes")["code"] == "E_IN_USE"
    lab.order()
    process.communicate(timeout=60)
    assert own_team.ann.json("prune", "x", "--vault", "--yes")["lost"] == [first]
    assert bob.json("push", "x")["uploaded"] == 0


def test_a_folder_vault_is_checked_without_writing_a_copy(lab, monte, monkeypatch):
    lab.init().loop(1, "--push")
    monkeypatch.delattr("monte_plugin_basics.folder.Folder.download")
    monte.ok("fsck")
    assert monte.json("prune", "x")["pruned"]
