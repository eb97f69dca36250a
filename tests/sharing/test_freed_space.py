"""`prune` reports the space that it freed."""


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
