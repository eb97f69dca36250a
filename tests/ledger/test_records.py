"""Stored records are checked whenever they are read."""

import pytest

from monte_core.ledger.encoding import new_id


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("results/dev.jsonl", '"reward": 0.0', '"reward": 1.0'),
        ("outcome.json", '"truncated":0', '"truncated":1'),
        ("plan.json", '"smoke":false', '"smoke":true'),
        ("started.json", "{", "["),
        ("../../experiment.json", '"repeats":1', '"repeats":2'),
    ],
)
def test_a_changed_record_refuses_even_with_a_current_index(lab, monte, refuses, name, old, new):
    path = lab.run_folder(lab.init().loop()["cycles"][0]["run"]) / name
    monte.ok("fsck")
    path.write_text(path.read_text().replace(old, new, 1))
    refuses("status x", "E_CORRUPT_STATE", path.name, "monte")
    refuses("fsck", "E_CORRUPT_STATE", path.name, "monte sync")


def test_a_newer_format_refuses_clearly(lab, monte, refuses):
    path = lab.run_folder(lab.init().eval()["id"]) / "outcome.json"
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    refuses("status x", "E_CORRUPT_STATE", "format 2", "upgrade monte")


def test_machines_whose_clocks_are_behind_one_run_still_make_different_ids():
    ahead = "7" + new_id()[1:]
    ids = {new_id(after=ahead) for _ in range(50)}
    assert (len(ids), min(ids) > ahead) == (50, True)
