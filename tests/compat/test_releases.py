"""The two promises: programs written against a release keep working, and its data keeps opening."""

import json
import shutil

import pytest

from compat import release
from monte_core.testing import Monte
from support.lab import questions, write_rows

RELEASES = sorted(release.HERE.glob("release-*"))


def test_nothing_public_has_gone_or_become_required(monte):
    released, current = json.loads((release.HERE / "surface.json").read_text()), release.surface(monte)
    for part, entries in released.items():
        for name, before in entries.items():
            assert name in current[part], f"{name} has gone"
            now = current[part][name]
            assert {item.rstrip("!") for item in before} <= {item.rstrip("!") for item in now}, name
            assert {item for item in now if item.endswith("!")} <= set(before), name


def holds(old, new):
    """A later release may add fields, and change no value."""
    if isinstance(old, dict):
        return all(holds(value, new[key]) for key, value in old.items() if key != "next")
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(old, new, strict=True))
    assert new == (pytest.approx(old) if isinstance(old, float) else old)
    return True


def finish_the_loop(monte):
    release.place_own_stack()
    assert monte.json("eval", "open", "--yes")["results"][0]["delta"]["value"] == 0.6
    tip = monte.json("status", "open")["selected"]
    monte.ok("loop", "open", "--cycles", 1, *release.CHUNK, "--parent", tip)
    assert monte.json("eval", "open", "--claim", "--yes")["results"][0]["delta"]["value"] == 0.8
    monte.ok("promote", "open", "--confirm", "open", "--dest", "out")
    assert monte.json("status", "open")["other_claims"] == 1
    monte.ok("fsck")


@pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)
def test_a_released_data_root_opens_whole_and_finishes_its_loop(monte, stored):
    shutil.copytree(stored / "root", monte.root)
    for name, status in json.loads((stored / "status.json").read_text().replace("ROOT", str(monte.root))).items():
        assert holds(status, monte.json("status", name))
    assert monte.json("envelope", "list")[0]["experiment"] == "open"
    monte.ok("verify", stored / "promoted")
    finish_the_loop(monte)


@pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)
def test_a_released_vault_is_enough_for_a_new_machine(monte, stored, tmp_path):
    shutil.copytree(stored / "root/vault", tmp_path / "vault")
    newcomer = Monte(monte.root, {"MONTE_VAULT": str(tmp_path / "vault")})
    finish_the_loop(newcomer)
    assert newcomer.refusal("env", "install", "spare")["exit"] == 9


@pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)
def test_a_released_data_root_is_left_as_it_is_and_can_move_at_any_time(monte, stored):
    shutil.copytree(stored / "root", monte.root)
    assert "copy" not in monte.ok("status", "open").stderr
    for path in (path for path in (stored / "root").rglob("*") if path.is_file()):
        assert (monte.root / path.relative_to(stored / "root")).read_bytes() == path.read_bytes()
    finish_the_loop(Monte(monte.root.rename(monte.root.with_name("moved"))))


def test_released_boxes_and_envelopes_read_as_they_did(monte):
    stored = release.HERE / "release-2"
    shutil.copytree(stored / "root", monte.root)
    for command, printed in json.loads((stored / "printed.json").read_text()).items():
        assert holds(printed, monte.json(*command.split()))


def test_a_loop_that_a_release_ran_on_a_box_is_claimed_and_promoted(monte, tmp_path):
    stored = release.HERE / "release-2"
    shutil.copytree(stored / "root", monte.root)
    release.place_own_stack()
    before = monte.json("status", "rented")
    assert before["claim"] is None
    assert {run["box"] for run in before["runs"]} == {"gpu", None}
    assert {run["status"] for run in before["runs"]} == {"succeeded", "failed"}

    [claimed] = monte.json("eval", "rented", "--claim", "--yes")["results"]
    monte.ok("promote", "rented", "--confirm", "rented", "--dest", "out")

    # Of ten tasks, the base model answers two, the rival three and the second stage eight.
    assert claimed["delta"]["value"] == pytest.approx(0.6)
    assert claimed["rivals"]["live"]["value"] == pytest.approx(0.5)
    assert (tmp_path / "out/skill.txt").read_text() == "8"
    assert monte.json("verify", "out")["delta"]["improved"]
    monte.ok("fsck")


def test_the_same_rows_keep_their_fingerprint(monte):
    added = monte.json("env", "add", "--eval", write_rows("dev.jsonl", questions("dev", 20)), "--as", "dev")
    for stored in RELEASES:
        assert (
            json.loads((stored / "root/environments/dev/1/manifest.json").read_text())["fingerprint"]
            == added["fingerprint"]
        )
