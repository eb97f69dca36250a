"""What `verify` makes of a promoted folder that has been added to or edited."""

import json
import os
import shutil

import pytest

from monte_core.evidence.records import hash_json
from monte_core.promotion.evidence_file import EVIDENCE, with_checksum
from support.tools import CHECKOUT


@pytest.fixture
def folder(monte, tmp_path):
    return shutil.copytree(CHECKOUT / "tests/compat/release-2/promoted", tmp_path / "out")


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("added")


@pytest.mark.parametrize("key", ["verdict", "scores", "base", "hash"])
def test_a_repeated_key_is_refused_at_any_depth(refuses, folder, key):
    text = (folder / EVIDENCE).read_text()
    (folder / EVIDENCE).write_text(text.replace(f'"{key}":', f'"{key}": 1, "{key}":', 1))
    refuses("verify out", "E_VERIFICATION", f"has the key '{key}' twice", "promote it again")


@pytest.mark.parametrize(
    "name",
    [".hidden", "__pycache__/model.cpython-311.pyc", ".extra/adapter.bin", ".cache/other", "sub/.git/a", "._skill.txt"],
)
def test_an_added_file_is_named(refuses, folder, name):
    add(folder, name)
    refuses("verify out", "E_VERIFICATION", f"{name} was added", "remove what was added")


def test_what_is_added_is_named_without_being_opened(refuses, folder):
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(".")
    (folder / "nowhere").symlink_to("absent")
    refuses("verify out", "E_VERIFICATION", "loop was added; nowhere was added; pipe was added", "remove")


def test_many_added_files_are_counted(refuses, folder):
    add(folder, *(f".{n:02}" for n in range(13)))
    refuses("verify out", "E_VERIFICATION", ".09 was added; and 3 more", "remove")


def test_a_folder_from_the_hub_verifies(monte, folder, tmp_path):
    add(folder, ".gitattributes", ".git/HEAD", ".cache/huggingface/download/skill.txt.metadata", ".DS_Store")
    # The hub's cache holds links to its files.
    (folder / "skill.txt").symlink_to((folder / "skill.txt").rename(tmp_path / "blob"))
    assert monte.json("verify", folder)["verified"]


@pytest.mark.parametrize("where", ["baseline", "measurement"])
def test_the_base_model_is_not_better_than_itself(refuses, folder, where):
    evidence = json.loads((folder / EVIDENCE).read_text())
    del evidence["checksum"]
    claim, baseline = evidence["evals"]
    (baseline["plan"] if where == "baseline" else evidence["measurement"])["weights"] = claim["plan"]["weights"]
    baseline["config_hash"] = hash_json(baseline["plan"])
    (folder / EVIDENCE).write_text(json.dumps(with_checksum(evidence)))
    refuses("verify out", "E_VERIFICATION", "verify: the claimed weights are the base model's own", "promote")
