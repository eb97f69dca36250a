"""Nothing that comes from a Vault is trusted."""

import attrs
import pytest

from monte_core.ledger.encoding import decode, encode
from monte_core.ledger.manifests import Manifest
from support.vaults import BUCKETS

pytestmark = pytest.mark.parametrize("vault", ["folder", *BUCKETS], indirect=True)


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def truncated(data):
    return data[:-1]


def naming(path):
    """A manifest that is sound, checksum and fingerprint included, but for one more path."""

    def rewrite(data):
        manifest = decode(data, Manifest, "the test")
        manifest = attrs.evolve(manifest, files={**manifest.files, path: manifest.files["tasks.jsonl"]})
        return encode(attrs.evolve(manifest, fingerprint=manifest.content_fingerprint()))

    return rewrite


def files_of(machine):
    return {path for path in machine.root.rglob("*") if path.is_file() and path.name != "index.sqlite"}


def test_a_damaged_environment_installs_nothing(team):
    manifest, tasks = "environments/dev/1", team.key_of(team.ann.root / "environments/dev/1/tasks.jsonl")
    shapes = [b"", b"[]", b"null", b'{"format": 1}', team.storage.read("environments/test/1")]
    paths = ["../../../escaped", str(team.folder / "escaped"), "a/../../escaped", "tasks.jsonl/a", "manifest.json"]
    damages = [(key, damage) for key in (tasks, manifest) for damage in (flipped, truncated)]
    damages += [(manifest, lambda _, shape=shape: shape) for shape in shapes]
    damages += [(manifest, naming(path)) for path in paths]
    for key, damage in damages:
        whole = team.storage.read(key)
        team.replace(key, damage(whole))
        assert team.bob.refusal("env", "install", "dev")["exit"] == 11
        assert not files_of(team.bob)
        team.replace(key, whole)
    assert not list(team.folder.rglob("escaped"))

    team.replace(tasks, flipped(team.storage.read(tasks)))
    assert team.ann.refusal("env", "install", "dev", "--force")["exit"] == 11
    team.ann.ok("env", "install", "dev")
    team.replace(manifest, b"[]")
    team.ann.ok("env", "delete", "dev", "--yes")
    team.ann.ok("sync")


def test_damaged_weights_and_records_are_refused_named_and_restored(team):
    team.lab.init().eval()
    checkpoint = team.lab.train("--push")
    answers = next(team.ann.root.glob("experiments/x/runs/*/results/dev*"))
    outcome = next(key for key in team.storage.list("records/") if key.endswith("outcome.json"))
    weights = team.key_of(team.weights(checkpoint) / "mock.json")
    damages = [(weights, flipped), (weights, truncated), (team.key_of(answers), flipped), (outcome, flipped)]
    for number, (key, damage) in enumerate(damages):
        newcomer = team.machine(f"newcomer-{number}")
        team.replace(key, damage(team.storage.read(key)))
        assert newcomer.refusal("pull", "x")["exit"] == 11
        assert not team.weights(checkpoint, newcomer).exists()
        assert key in team.ann.refusal("fsck")["cause"]
        team.storage.delete(key)
        team.ann.ok("push", "x")
        newcomer.ok("pull", "x")
    newcomer.ok("fsck")
