"""A base model that has moved, a server that has changed, and a data root that cannot be written."""

import ctypes
import os
import shutil
import subprocess
import sys

import pytest

from monte_core.training import run as training

PROMOTE = ["promote", "x", "--confirm", "x", "--dest", "out"]


def test_a_base_folder_that_has_moved_is_missed_in_preflight_and_can_be_relinked(own, monte, refuses):
    own.init().eval()
    checkpoint = own.train()
    moved = own.model.rename(own.folder / "moved")
    refuses(own.train_args("--dry-run"), "E_PREFLIGHT", "is gone", "--model FOLDER")
    refuses("eval x --step 0 --dry-run", "E_PREFLIGHT", "is gone", "--model FOLDER")
    own.eval("--checkpoint", checkpoint)
    assert "not pushed: the model folder" in monte.ok("push", "x").stderr
    refuses(["eval", "x", "--model", own.run_folder(checkpoint), "--dry-run"], "E_FROZEN_FIELD", "model", "drop")
    monte.ok("eval", "x", "--model", moved, "--dry-run")
    own.train("--parent", checkpoint)
    assert monte.json("push", "x")["models"]
    shutil.rmtree(moved)
    assert own.eval("--step", 0)["results"][0]["score"] == 0.2


def test_a_greedy_retry_of_the_base_model_that_disagrees_is_flagged_up_to_the_claim(own, monte):
    own.init().loop()
    assert not [text for text in own.eval("--step", 0)["warnings"] if "temperature 0" in text]
    own.order(skill=10)
    flagged = "the base model scored 1.000 on dev@1 at temperature 0, where its baseline has 0.200"
    assert flagged in own.eval("--step", 0)["warnings"][-1]
    assert flagged in own.status()["warnings"][0]
    assert flagged in monte.json("eval", "x", "--claim", "--dry-run")["warnings"][0]


@pytest.fixture
def as_the_release_trained(monkeypatch):
    """Train a copy of the base model with nothing to stop it, and record it as the first release did."""

    def train(own):
        real = training.Training.run
        copy = 'command=sh -c \'cp "$0"/* $(dirname "$1")/../../checkpoints/10/\' ' + f"'{own.model}' {{job}}"
        with monkeypatch.context() as patch:
            patch.setattr(training, "holds_the_same", lambda *_: False)
            patch.setattr(training.Training, "run", lambda *args: training.attrs.evolve(real(*args), changed=False))
            own.trainer = ["--trainer", "command", "--set", copy]
            own.train()

    return train


@pytest.mark.parametrize("base", ["is here", "is gone"])
def test_the_base_models_own_weights_are_never_claimed_or_promoted(
    own, refuses, as_the_release_trained, monkeypatch, base
):
    own.init().eval()
    as_the_release_trained(own)
    own.order(skill=10)
    assert own.eval()["results"][0]["delta"]["value"] == 0.8
    if base == "is gone":
        shutil.rmtree(own.model)
    refuses("eval x --claim --yes", "E_VERIFICATION", "the base model's own weights", "trainer")
    assert own.status()["ticket"] is None
    with monkeypatch.context() as patch:
        patch.setattr("monte_core.launch.preflight.require_trained", lambda *_: None)
        own.eval("--claim")
    refuses(PROMOTE, "E_VERIFICATION", "the base model's own weights", "trainer")


def test_after_an_upgrade_the_checkpoints_to_score_again_are_named(own, monte, refuses):
    (version := own.folder / "version").write_text("1")
    own.serving += ["--serving-set", f"version_command=cat '{version}'"]
    first, second = (cycle["checkpoint"] for cycle in own.init().loop(2)["cycles"])
    version.write_text("2")
    own.eval("--rebaseline")
    refuses("eval x --claim --yes", "E_REFUSAL", f"{second}, {first} cannot be selected", f"--checkpoint {second}")
    for left in ([second, first], [first]):
        status = own.status()
        assert (status["unscored"], status["next"]) == (left, f"monte eval x --checkpoint {left[0]}")
        own.eval("--checkpoint", left[0])
        assert (first[18:] in monte.ok("eval", "x", "--claim", "--dry-run").stderr) == (len(left) == 2)
    assert own.status()["next"] == "monte eval x --claim"


def test_a_read_only_data_root_promotes_and_is_checked(own, monte):
    def give_up_overriding_permissions():
        if os.getuid() == 0:
            assert ctypes.CDLL(None).prctl(24, 1, 0, 0, 0) == 0  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE

    def run(*args):
        env = {**os.environ, "MONTE_LOCAL": str(monte.root)}
        argv = [sys.executable, "-m", "monte_core", *args]
        return subprocess.run(argv, env=env, capture_output=True, text=True, preexec_fn=give_up_overriding_permissions)

    own.init().loop(1, "--push")
    own.eval("--claim")
    (monte.root / "place.json").unlink()
    subprocess.run(["chmod", "-R", "a-w", monte.root], check=True)
    try:
        promoted, checked = run(*PROMOTE), run("fsck")
    finally:
        subprocess.run(["chmod", "-R", "u+w", monte.root], check=True)
    assert (promoted.returncode, checked.returncode) == (0, 0), promoted.stderr + checked.stderr
    assert "could not note the promotion" in promoted.stderr
    monte.ok("verify", "out")


@pytest.mark.parametrize("columns", [40, 60, 80])
def test_the_chart_fits_a_narrow_terminal(lab, monte, monkeypatch, columns):
    lab.init().loop(3)
    lab.loop(1, "--set", "gain=-0.02")
    monkeypatch.setenv("COLUMNS", str(columns))
    chart = monte.ok("status", "x").stdout.partition("interval:\n")[2].partition("\n\n")[0].splitlines()
    assert len(chart) == 5
    assert columns - 6 < max(map(len, chart)) <= columns
