"""Two data roots that score the same thing, or that hold different bytes of one record."""

import hashlib

import attrs
import pytest

from monte_core.evidence.records import Outcome, Started, Ticket
from monte_core.ledger.encoding import decode, encode
from monte_core.testing import Monte
from support.clocks import clock_behind
from support.lab import wait_for
from support.vaults import BUCKETS

pytestmark = pytest.mark.heavy


def counted(machine):
    return [(cycle["run"], cycle["delta"]["value"]) for cycle in machine.json("status", "x")["cycles"]]


@pytest.mark.parametrize("behind", [86400, 0])
def test_an_eval_that_reaches_the_vault_later_never_displaces_the_first(own_team, behind):
    lab, bob = own_team.lab, own_team.bob
    lab.init().eval()
    lab.train("--set", "gain=0", "--push")
    bob.ok("pull", "x")
    bob.ok("env", "install", "--all")
    first = lab.eval()["id"]
    lab.order(skill=10)
    with clock_behind(behind):
        late = Monte(bob.root, {"MONTE_VAULT": "/no/such/vault"}).json("eval", "x", "--yes")["id"]
    assert (late < first) == bool(behind)
    assert f"x/{late[18:]} is a retry" in bob.ok("sync").stderr
    for machine in (own_team.ann, bob, own_team.ci):
        machine.ok("sync")
        assert counted(machine) == [(first, 0)]
        machine.ok("fsck")


@pytest.mark.parametrize("synced_meanwhile", [True, False])
def test_nor_does_one_that_began_earlier_and_ended_later(own_team, synced_meanwhile):
    lab, bob = own_team.lab, own_team.bob
    lab.init().eval()
    lab.train("--set", "gain=0", "--push")
    lab.asked()
    lab.order(fault="hold", on="dev question 39")
    slow = own_team.ann.start("eval", "x", "--yes")
    wait_for(lambda: len(lab.noted("requests")) == 40)
    lab.order(fault="hold", on="never")
    first = bob.json("eval", "x", "--yes")["id"]
    if synced_meanwhile:
        own_team.ann.ok("sync")
    lab.order()
    assert "is a retry" in slow.communicate(timeout=60)[1]
    bob.ok("sync")
    assert counted(own_team.ann) == counted(bob) == [(first, 0)]


@pytest.mark.parametrize(
    ("name", "kind"), [("outcome.json", Outcome), ("started.json", Started), ("ticket-1.json", Ticket)]
)
@pytest.mark.parametrize("vault", ["folder", *BUCKETS], indirect=True)
def test_a_record_of_the_same_size_and_other_bytes_blocks_promotion(own_team, name, kind):
    lab, ann = own_team.lab, own_team.ann
    lab.init().loop()
    lab.eval("--claim")
    key = max(key for key in own_team.storage.list("records/") | own_team.storage.list("claims/") if key.endswith(name))
    record = decode(before := own_team.storage.read(key), kind, key)
    own_team.replace(key, after := encode(attrs.evolve(record, time="1" + record.time[1:])))
    assert len(after) == len(before)

    promote = ["promote", "x", "--confirm", "x", "--dest", "out"]
    for command in (promote, ["sync"], ["fsck"]):
        error = ann.refusal(*command)
        assert (error["code"], key in error["cause"]) == ("E_CORRUPT_STATE", True)
    assert "conflict" in Monte(ann.root, {"MONTE_VAULT": "/no/such/vault"}).refusal(*promote)["cause"]
    assert "disagree" in ann.ok("push", "x").stderr
    own_team.storage.delete(key)
    ann.ok("sync")
    assert ann.json(*promote)["verified"]
    assert not [key for key in own_team.storage.list("records/") if "/conflicts/" in key]


def test_two_records_of_a_run_that_came_to_nothing_are_no_conflict(own_team):
    lab = own_team.lab
    lab.init().order(fault=400)
    own_team.ann.refusal("eval", "x", "--yes")
    [key] = [key for key in own_team.storage.list("records/") if key.endswith("outcome.json")]
    failed = decode(own_team.storage.read(key), Outcome, key)
    own_team.replace(key, encode(attrs.evolve(failed, status="abandoned", error=None)))
    own_team.ann.ok("sync")
    own_team.ann.ok("fsck")


@pytest.mark.parametrize("vault", BUCKETS, indirect=True)
def test_a_buckets_listing_has_the_md5_of_a_record(team):
    team.storage.create("records/a", b"some bytes")
    assert team.storage.list_md5("records/") == {"records/a": hashlib.md5(b"some bytes").hexdigest()}
