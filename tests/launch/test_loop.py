"""A loop runs the plan that was approved, whatever changes under it."""

from pathlib import Path

import pytest

from monte_core import Workspace
from monte_core.api import Console, LoopRequest, Refusal, TrainRequest
from support.agents import approve

RECIPE = "algorithm: sft\nsettings:\n  lr: {lr}\n"
CHUNK = {"experiment": "x", "recipe": "recipe.yaml", "source": "train", "steps": 5, "from_base": True}


class Meddler(Console):
    """Does something once a number of runs have finished."""

    def __init__(self, after, meddle):
        self.left, self.meddle = after, meddle

    def show_plan(self, preview):
        self.finished(None)

    def finished(self, run):
        if self.left == 0:
            self.meddle()
        self.left -= 1


def edit_recipe():
    Path("recipe.yaml").write_text(RECIPE.format(lr=0.5))


def trained(workspace):
    runs = [run for run in workspace.status("x")["runs"] if run["kind"] == "train"]
    return [workspace.show(f"x/{run['id']}")["plan"] for run in runs]


@pytest.fixture(autouse=True)
def recipe(lab):
    lab.init()
    Path("recipe.yaml").write_text(RECIPE.format(lr=0.001))


@pytest.mark.parametrize("meddle", [edit_recipe, Path("recipe.yaml").unlink], ids=["edited", "deleted"])
@pytest.mark.parametrize("after", [0, 1, 2], ids=["the approval", "the baseline", "the first chunk"])
def test_a_recipe_that_changes_after_approval_changes_no_chunk(monte, after, meddle):
    approved = Workspace(monte.root).plan(LoopRequest(**CHUNK, cycles=2))
    workspace = Workspace(monte.root, Meddler(after, meddle))
    workspace.launch(LoopRequest(**CHUNK, cycles=2, expect_hash=approved["config_hash"]), yes=True)
    first, second = trained(workspace)
    assert first == approved["plan"]["train"]
    assert second["settings"] == first["settings"]
    assert second["settings"]["lr"] == 0.001


def test_rows_that_change_during_the_baseline_are_not_trained_on(monte):
    rows = monte.root / "datasets/train/1/rows.jsonl"
    workspace = Workspace(monte.root, Meddler(1, lambda: rows.write_text(rows.read_text().replace("label", "other"))))
    with pytest.raises(Refusal, match="no longer matches its manifest"):
        workspace.launch(LoopRequest(**CHUNK, cycles=1), yes=True)
    assert trained(workspace) == []


def test_an_envelope_trains_the_recipe_that_it_checked(lab, monte, monkeypatch):
    from monte_plugin_basics.folder import Folder

    lab.eval()
    approve(monte, "--recipe", "recipe.yaml")
    # A launch first lists the Vault between passing the envelope and planning.
    listing = Folder.list
    monkeypatch.setattr(Folder, "list", lambda self, prefix: edit_recipe() or listing(self, prefix))
    run = Workspace(monte.root).launch(TrainRequest(**CHUNK), yes=True)
    assert "0.5" in Path("recipe.yaml").read_text()
    assert run["plan"]["settings"]["lr"] == 0.001
