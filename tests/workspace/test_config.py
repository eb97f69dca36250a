"""A `Workspace` follows the settings, however they change."""

import pytest

from monte_core import Workspace
from support.lab import questions, write_rows


@pytest.mark.parametrize("changed_by", ["itself", "the command line", "the environment"])
def test_a_workspace_in_use_follows_a_new_vault(monte, tmp_path, monkeypatch, changed_by):
    workspace, rows = Workspace(monte.root), str(write_rows("rows.jsonl", questions("train", 3)))
    team = str(tmp_path / "team")
    workspace.add_dataset("before", rows)
    {
        "itself": lambda: workspace.set_config("vault", team),
        "the command line": lambda: monte.ok("config", "set", "vault", team),
        "the environment": lambda: monkeypatch.setenv("MONTE_VAULT", team),
    }[changed_by]()
    assert workspace.config()["vault"] == team
    assert workspace.add_dataset("after", rows)["pushed"] == f"{team}/datasets/after/1"
    assert (tmp_path / "team/datasets/after/1").exists()
    assert not (monte.root / "vault/datasets/after").exists()
