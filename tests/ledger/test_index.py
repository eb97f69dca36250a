"""The index is only a cache."""

import pytest


@pytest.mark.parametrize("damage", [None, b"not a database" * 99, "flip"])
def test_status_is_the_same_whatever_happens_to_the_index(lab, monte, damage):
    lab.init().loop(2)
    before, index = monte.ok("status", "x").stdout, monte.root / "index.sqlite"
    data = index.read_bytes()
    index.unlink()
    if damage:
        assert b"monte eval x" in data
        index.write_bytes(data.replace(b"monte eval x", b"monte evil x") if damage == "flip" else damage)
    assert monte.ok("status", "x").stdout == monte.ok("status", "x").stdout == before
