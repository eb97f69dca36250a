"""A `Workspace` follows its own settings."""

from monte_core import Workspace
from support.lab import questions, write_rows


def test_a_workspace_in_use_follows_a_new_vault(monte, tmp_path):
    workspace, rows = Workspace(monte.root), str(write_rows("rows.jsonl", questions("train", 3)))
    workspace.add_dataset("before", rows)
    assert workspace.set_config("vault", str(tmp_path / "team"))["vault"] == str(tmp_path / "team")
    assert workspace.add_dataset("after", rows)["pushed"] == str(tmp_path / "team/datasets/after/1")
    assert (tmp_path / "team/datasets/after/1").exists()
    assert not (monte.root / "vault/datasets/after").exists()
