"""push, pull, fetch on demand, prune and promote to a URL."""

import shutil

import pytest

from monte_plugin_basics.folder import Folder
from support.vaults import BUCKETS


@pytest.mark.parametrize("vault", BUCKETS, indirect=True)
def test_three_machines_take_one_experiment_to_a_bucket(own_team, tmp_path):
    team, bob, ci = own_team, own_team.lab_of(own_team.bob), own_team.lab_of(own_team.ci)
    team.lab.init().eval()
    first = team.lab.train()
    team.bob.ok("sync")
    assert not team.weights(first, team.bob).exists()
    assert "monte push x" in team.bob.refusal("eval", "x", "--yes")["fix"]

    assert team.ann.json("push", "x")["uploaded"] == 4
    assert team.ann.json("push", "x")["uploaded"] == 0
    shutil.rmtree(team.lab.model)  # Other machines do not have Ann's folder.
    second = bob.train("--parent", first, "--push")
    assert bob.noted("jobs")[-1]["base_model"].startswith(str(team.bob.root))
    assert ci.eval()["checkpoint"] == second
    assert not (team.weights(second, team.ci) / "state").exists()
    ci.eval("--claim")

    dest = f"{team.env['MONTE_VAULT']}/models/v1"
    assert team.ann.json("promote", "x", "--confirm", "x", "--dest", dest)["path"] == dest
    (tmp_path / "served").mkdir()
    for key in team.storage.list("models/v1/"):
        team.storage.download(key, tmp_path / "served" / key.removeprefix("models/v1/"))
    assert (tmp_path / "served/skill.txt").read_text() == "8"
    team.bob.ok("verify", tmp_path / "served")
    assert team.bob.refusal("promote", "x", "--confirm", "x", "--dest", dest)["exit"] == 3

    for machine in (team.ann, team.bob, team.ci):
        machine.ok("sync")
    assert team.status(team.ann) == team.status(team.bob) == team.status(team.ci)
    assert "succeeded" in team.ann.ok("logs", f"x/{second.partition('/')[0]}").stdout


@pytest.mark.parametrize("vault", ["folder", *BUCKETS], indirect=True)
def test_push_restores_whatever_was_deleted_from_the_vault(team):
    team.lab.init()
    checkpoint = team.lab.loop(1, "--push")["selected"]
    team.storage.delete(team.key_of(team.weights(checkpoint) / "mock.json"))
    assert checkpoint[18:] in team.bob.ok("pull", "x").stderr
    assert team.bob.refusal("pull", "x", "--checkpoint", checkpoint)["exit"] == 9

    def everything():
        prefixes = ("records/", "files/", "environments/", "datasets/", "experiments/", "claims/")
        return {key for prefix in prefixes for key in team.storage.list(prefix)}

    assert team.ann.json("push", "x")["uploaded"] == 1
    before = everything()
    for key in before:
        team.storage.delete(key)
    team.ann.ok("push", "x")
    assert everything() == before
    assert team.ci.json("pull", "x")["checkpoints"] == [checkpoint]


def test_prune_keeps_the_only_copy_of_what_is_needed(team):
    team.lab.init().eval()
    first = team.lab.train()
    selected = team.lab.train("--parent", first)
    team.lab.eval()
    tip = team.lab.train("--parent", selected)
    assert team.ann.refusal("prune", "x")["exit"] == 7
    assert team.weights(first).exists()

    result = team.ann.json("prune", "x", "--yes")
    assert (result["lost"], result["kept"]) == ([first], [selected, tip])
    assert "was pruned" in team.bob.refusal("eval", "x", "--checkpoint", first, "--yes")["cause"]

    team.ann.ok("push", "x")
    assert team.ann.json("prune", "x")["pruned"] == [selected, tip]
    assert not team.weights(tip).exists()
    assert team.lab.eval()["checkpoint"] == tip


def test_prune_keeps_the_weights_that_a_stage_began_from(team):
    team.lab.init().eval()
    first = team.lab.train()
    tip = team.lab.train("--weights-from", first)
    assert team.ann.json("prune", "x", "--yes")["kept"] == [first, tip]


def test_prune_does_not_rely_on_a_damaged_copy(team):
    team.lab.init().eval()
    tip = team.lab.train("--push")
    file = team.weights(tip) / "mock.json"
    team.replace(team.key_of(file), file.read_bytes().upper())
    assert team.ann.json("prune", "x", "--yes")["kept"] == [tip]
    assert file.exists()


def test_a_failed_promotion_leaves_nothing_at_the_url(own_team, monkeypatch):
    def upload(self, key, file, **options):
        if key.endswith("config.json"):
            raise KeyboardInterrupt
        return real_upload(self, key, file, **options)

    real_upload = Folder.upload
    own_team.lab.init().loop(2)
    own_team.lab.eval("--claim")
    monkeypatch.setattr(Folder, "upload", upload)
    monkeypatch.setattr("monte_core.context.Context.open_storage", lambda self, url: own_team.storage)
    assert own_team.ann("promote", "x", "--confirm", "x", "--dest", "any://bucket/v1").exit == 1
    assert (own_team.folder / "shared/v1").is_dir()
    assert own_team.storage.list("v1/") == {}
