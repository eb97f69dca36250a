"""Machines that share a Vault come to agree."""

import contextlib
import itertools
import random
import shutil
import signal

import pytest

from monte_core.catalog import freezing
from monte_core.vault import sync
from monte_plugin_basics.folder import Folder
from support.lab import wait_for
from support.vaults import BUCKETS


def offline(team, machine):
    """The same machine while its Vault cannot be reached."""
    return team.lab_of(team.machine(machine.root.name, MONTE_VAULT=str(team.folder / "dev.jsonl")))


def work_apart(team):
    team.lab.init().eval()
    team.lab_of(team.bob).train()
    offline(team, team.ann).eval("--checkpoint", offline(team, team.ann).train("--set", "lr=0.002"))
    offline(team, team.bob).eval()


@pytest.fixture
def interrupt(monkeypatch):
    """Within this, Ctrl+C arrives in place of the Nth write to the Vault or to a run's folder."""

    @contextlib.contextmanager
    def at(number, backend=Folder):
        calls = itertools.count()

        def counted(function):
            def call(*args, **kwargs):
                if next(calls) >= number:
                    raise KeyboardInterrupt
                return function(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for name in ("create", "upload", "download", "delete"):
                patch.setattr(backend, name, counted(getattr(backend, name)))
            patch.setattr(sync, "write_once", counted(sync.write_once))
            yield

    return at


def test_a_sync_may_be_interrupted_anywhere(team, interrupt):
    work_apart(team)
    team.bob.ok("sync")
    folders = [team.ann.root, team.bob.root, team.folder / "shared"]
    for folder in folders:
        shutil.copytree(folder, folder.with_suffix(".before"))
    team.ann.ok("sync")
    expected = team.status(team.ann)
    assert len(expected["cycles"]) == 2
    for number in itertools.count():
        for folder in folders:
            shutil.rmtree(folder)
            shutil.copytree(folder.with_suffix(".before"), folder)
        with interrupt(number):
            if team.ann("sync").exit == 0:
                break
        team.ann.ok("status", "x")
        for machine in (team.bob, team.ann, team.bob):
            machine.ok("sync")
        assert team.status(team.ann) == team.status(team.bob) == expected
    assert number > 10


@pytest.mark.parametrize("vault", ["folder", *BUCKETS], indirect=True)
def test_syncs_in_any_order_converge(team, interrupt):
    work_apart(team)
    machines, chance = [team.ann, team.bob, team.ci], random.Random(5)
    for _ in range(8):
        with interrupt(chance.randrange(1, 10), type(team.storage)):
            assert chance.choice(machines)("sync").exit in (0, 1)
    for machine in (*machines, team.ann):
        machine.ok("sync")
    assert team.status(team.ann) == team.status(team.bob) == team.status(team.ci)
    assert [run["status"] for run in team.status(team.ci)["runs"]] == ["succeeded"] * 5
    team.ci.ok("fsck")


@pytest.mark.parametrize("vault", BUCKETS[:1], indirect=True)
def test_a_run_elsewhere_is_running_until_its_own_machine_says_otherwise(team):
    def seen_by_bob():
        team.bob.ok("sync")
        return [run["status"] for run in team.status(team.bob)["runs"][1:]]

    team.lab.init().eval()
    with team.ann.start(*team.lab.train_args("--set", "delay=60")) as training:
        try:
            assert wait_for(seen_by_bob) == ["running"]
        finally:
            training.send_signal(signal.SIGKILL)
    assert seen_by_bob() == ["running"]
    team.ann.ok("sync")
    assert seen_by_bob() == ["abandoned"]


@pytest.mark.parametrize("vault", BUCKETS[:1], indirect=True)
def test_a_sync_with_nothing_new_makes_no_request_for_a_run(team, monkeypatch):
    from aiobotocore.httpsession import AIOHTTPSession

    def requests_of_a_sync():
        sent, send = [], AIOHTTPSession.send
        with monkeypatch.context() as patch:
            patch.setattr(AIOHTTPSession, "send", lambda self, request: sent.append(request) or send(self, request))
            moved = team.ann.json("sync")
        assert (moved["pushed"], moved["pulled"]) == (0, 0)
        return len(sent)

    team.lab.init().eval()
    with_one_run = requests_of_a_sync()
    team.lab.loop(4)
    assert 0 < requests_of_a_sync() == with_one_run


def test_the_same_rows_added_at_one_instant_get_two_numbers(team, monkeypatch):
    monkeypatch.setattr(freezing, "now", lambda: "2026-01-01T00:00:00.000+00:00")
    monkeypatch.setattr(Folder, "list", lambda self, prefix: {})  # Neither sees the other coming.
    assert [team.lab_of(machine).add("twin", 3)["version"] for machine in (team.ann, team.bob)] == [1, 2]


@pytest.mark.parametrize("vault", ["folder", *BUCKETS], indirect=True)
@pytest.mark.parametrize(("noun", "name"), [("env", "dev"), ("dataset", "train")])
def test_a_source_is_listed_installed_and_stays_deleted(team, noun, name):
    ann, bob = team.ann, team.bob
    stored = bob.json(noun, "list", "--stored")
    assert [one["fingerprint"] for one in stored] == [one["fingerprint"] for one in ann.json(noun, "list")]
    assert bob.json(noun, "list") == []
    bob.ok(noun, "install", "--all")
    assert len(bob.json(noun, "list")) == len(stored)

    [rows] = bob.root.glob(f"*/{name}/1/*.jsonl")
    whole = rows.read_bytes()
    rows.write_bytes(b"{}")
    assert bob.refusal(noun, "install", name)["exit"] == (3 if noun == "env" else 11)
    bob.ok(noun, "install", name, "--force")
    assert rows.read_bytes() == whole

    assert ann.refusal(noun, "delete", name)["exit"] == 7
    ann.ok(noun, "delete", name, "--yes")
    assert bob.refusal(noun, "install", name)["exit"] == 9
    for machine in (bob, ann):
        machine.ok("sync")
        assert name not in [one["name"] for one in machine.json(noun, "list") + machine.json(noun, "list", "--stored")]
    assert team.storage.list(f"files/{name}/") == {}
    again = bob.json(noun, "add", "--eval" if noun == "env" else "--from-file", "test.jsonl", "--as", name)
    assert (again["version"], again["versions"]) == (2, [2])


def test_deleting_one_version_spares_the_files_of_another(team):
    team.lab.add("dev", 40)
    team.ann.ok("env", "delete", "dev@1", "--yes")
    team.bob.ok("env", "install", "dev@2")


def test_a_pin_known_only_to_the_vault_keeps_an_exam(team):
    team.lab.init()
    error = team.bob.refusal("env", "delete", "dev", "--yes")
    assert (error["exit"], error["cause"]) == (18, "dev@1 is pinned by experiment x")
    team.ci.ok("experiment", "delete", "x", "--yes")
    team.bob.ok("env", "delete", "dev", "--yes")


def test_a_stale_copy_of_a_deleted_exam_cannot_be_pinned(team):
    team.bob.ok("env", "delete", "dev", "--yes")
    init = ("experiment", "init", "x", "--model", team.lab.model, "--dev", "dev@1", "--test", "test@1")
    assert team.ann.refusal(*init)["exit"] == 9


def test_a_deleted_experiment_stays_deleted_and_its_name_starts_clean(team):
    work_apart(team)
    team.ann.ok("experiment", "delete", "x", "--yes")
    assert "deleted on another machine" in team.bob.ok("sync").stderr
    assert team.bob.refusal("status", "x")["exit"] == 9
    assert list(team.bob.root.glob("deleted/*/runs/*/checkpoints/10/mock.json")), "unpushed weights are set aside"
    assert team.storage.list("records/") == {}
    team.lab_of(team.ci).init()
    for machine in (team.ann, team.bob):
        machine.ok("sync")
        assert team.status(machine)["runs"] == []


def test_a_machine_that_missed_a_deletion_adds_nothing_to_the_new_experiment(team):
    work_apart(team)
    team.ann.ok("experiment", "delete", "x", "--yes")
    baseline = team.lab.init().eval()["id"]
    for machine in (team.bob, team.ann):
        machine.ok("sync")
        assert [run["id"] for run in team.status(machine)["runs"]] == [baseline]


def test_any_sync_finishes_an_interrupted_deletion(team, monkeypatch):
    def interrupted(self, key):
        raise KeyboardInterrupt

    team.lab.init().eval()
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", interrupted)
        assert team.ann("experiment", "delete", "x", "--yes").exit == 1
        assert team.ann("env", "delete", "dev", "--yes").exit == 1
    team.bob.ok("sync")
    assert (
        team.storage.list("records/") | team.storage.list("files/dev/") | team.storage.list("environments/dev/") == {}
    )


def test_a_deletion_in_one_vault_spares_the_same_number_in_another(team):
    solo = team.machine("bob", MONTE_VAULT=str(team.folder / "solo"))
    solo.ok("env", "add", "--eval", "dev.jsonl", "--as", "dev")
    solo.ok("env", "delete", "dev", "--yes")
    solo.ok("dataset", "add", "--from-file", "dev.jsonl", "--as", "train")
    team.ann.ok("dataset", "delete", "train", "--yes")

    assert "train@1 is not pushed" in team.bob.ok("sync").stderr
    team.ci.ok("env", "install", "dev@1")
    assert [one["name"] for one in team.bob.json("dataset", "list")] == ["train"]
