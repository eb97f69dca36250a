"""Everything together: the stand-in rents out the loopback server, which has the real watchdog."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import psutil
import pytest

import monte_plugin_s3
from monte_core.api import Login, Refusal
from monte_core.cli._console import Terminal
from monte_core.launch.pushing import push_weights
from monte_core.ledger.locks import hold
from monte_core.remote import preparation
from monte_core.remote.link import Link
from monte_core.remote.protocol import Requests
from support.lab import Lab, wait_for
from support.lambda_cloud import JUPYTER_TOKEN, KEY
from support.minio import PASSWORD

pytestmark = pytest.mark.slow
PASSED = ("GREETING", "COPY", "GOOGLE_APPLICATION_CREDENTIALS")


@pytest.fixture
def rented(cloud, remote):
    cloud.sshd, cloud.boots = remote.sshd, True
    return cloud


@contextlib.contextmanager
def kept_busy(rented, remote):
    """A test machine may take longer than the idle limit to get from one command to the next."""
    with contextlib.ExitStack() as locks:

        def launch(handle):
            [record] = remote.monte.root.glob("boxes/*/box.json")
            locks.enter_context(hold(remote.parent / record.parent.name / "test.lock"))
            return handle()

        rented.hooks["instance-operations/launch"] = launch
        remote.monte.ok(*remote.up_args("--idle-minutes", 0.02, *(f"--pass-env={name}" for name in PASSED)))
        yield


def terminated(rented):
    return all(instance["status"].startswith("terminat") for instance in rented.instances.values())


def test_close_the_lid_and_find_the_results_in_the_vault_and_the_box_gone(
    rented,
    remote,
    monte,
    minio,
    tmp_path,
    monkeypatch,
):
    for name, value in {**minio.new_bucket(), "GREETING": "a $(b)", "COPY": KEY, "UNNAMED": "x"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "key.json").write_text(account := "the private half of an account's key")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    own = Lab(monte, tmp_path, own=True).init()
    with kept_busy(rented, remote):
        with monkeypatch.context() as patch:
            patch.setattr(monte_plugin_s3, "_CREDENTIALS", ["EC2_METADATA_DISABLED"])
            patch.setattr("monte_plugin_s3.login.find_login", Login)
            refusal = monte.refusal("eval", "x", "--remote", "--yes")
            assert (refusal["exit"], "cannot serve" in refusal["cause"]) == (16, True)
        own.order(trainer="wait")
        secret = ["--launcher-set", "pass_env=GOOGLE_APPLICATION_CREDENTIALS"]
        laptop = remote.start(*own.train_args("--remote", "--cycles", 2, *secret, command="loop"))
        wait_for(lambda: own.noted("jobs") or laptop.poll() is not None)
    environment = own.noted("jobs")[0]["env"]
    assert Path(environment["GOOGLE_APPLICATION_CREDENTIALS"]).read_text() == account
    assert environment["GOOGLE_APPLICATION_CREDENTIALS"].startswith("/proc/")
    listing = []
    for process in [*remote.processes(), *(psutil.Process(one.pid) for one in rented.watchdogs.values())]:
        with contextlib.suppress(psutil.Error):
            listing += process.cmdline()
    laptop.kill()
    printed = "".join(laptop.communicate())
    [id] = rented.instances
    state = rented.folder / id / "opt/monte-watchdog/state.json"
    seen = json.loads(state.read_text())["active_at"]
    wait_for(lambda: json.loads(state.read_text())["active_at"] > seen + 2)
    assert not terminated(rented)
    own.order()
    wait_for(lambda: terminated(rented))

    with remote.sshd.switched_off():
        status = own.status()
        assert [cycle["delta"]["value"] for cycle in status["cycles"]] == [0.3, 0.6], printed
        [box] = monte.json("box", "status")
        assert (box["state"], box["spend"] > 0) == ("ended", True)
        own.eval("--claim")
        monte.ok("promote", "x", "--confirm", "x", "--dest", tmp_path / "out")
    assert (tmp_path / "out/skill.txt").read_text() == "8"

    assert (environment["GREETING"], environment["MONTE_BOX"]) == ("a $(b)", "gpu")
    assert KEY not in str(environment) and "UNNAMED" not in environment
    files = [path for folder in (monte.root, remote.parent) for path in folder.rglob("*") if path.is_file()]
    everything = b"".join(path.read_bytes() for path in files) + str([listing, printed, box]).encode()
    assert "monte_core.remote.job" in listing
    assert [secret for secret in (KEY, JUPYTER_TOKEN, PASSWORD, account) if secret.encode() in everything] == []


def test_a_box_whose_run_died_while_starting_ends_itself(rented, remote, own, monte, monkeypatch):
    own.init()
    call = Link.call

    def die(link, request, *files, **arguments):
        result = call(link, request, *files, **arguments)
        if request is Requests.submit:
            for process in remote.processes():
                if "monte_core.remote.job" in process.cmdline():
                    os.killpg(process.pid, signal.SIGKILL)
                    break
        return result

    monkeypatch.setattr(Link, "call", die)
    own.order(fault="hang")
    with kept_busy(rented, remote):
        refusal = monte.refusal("eval", "x", "--remote", "--yes")
    assert (refusal["exit"], "died" in refusal["cause"]) == (16, True)
    wait_for(lambda: terminated(rented))


def test_an_upload_for_a_box_keeps_it_and_an_unanswered_confirm_does_not(rented, remote, lab, monte, monkeypatch):
    lab.init()
    monkeypatch.setattr("monte_core.remote.fleet._rehearse", lambda *_: None)
    with contextlib.ExitStack() as until_the_upload:
        until_the_upload.enter_context(kept_busy(rented, remote))

        def slow_upload(*arguments):
            until_the_upload.close()
            outlasted = time.monotonic() + 2.5
            wait_for(lambda: terminated(rented) or time.monotonic() > outlasted)
            assert not terminated(rented)
            return push_weights(*arguments)

        def unanswered(*_):
            wait_for(lambda: terminated(rented), 30)
            raise Refusal("E_CONFIRM", "declined", "answer y")

        monkeypatch.setattr("monte_core.remote.run.push_weights", slow_upload)
        monkeypatch.setattr(Terminal, "confirm", unanswered)
        assert monte.refusal("eval", "x", "--remote")["code"] == "E_CONFIRM"
    assert terminated(rented)


def test_a_run_that_was_lost_with_its_box_is_called_lost(rented, remote, own, monte):
    own.init().order(fault="hang")
    monte.ok(*remote.up_args())
    laptop = remote.start("eval", "x", "--remote", "--yes")
    shown = next(line for line in laptop.stdout if line.startswith("started")).split("/")[-1].strip()
    laptop.kill()
    assert "is running" in monte.refusal("box", "down")["cause"]
    assert not terminated(rented)
    monte.ok("box", "down", "--force")
    assert not rented.billing
    [run] = [f"x/{one['id']}" for one in monte.json("status", "x")["runs"] if one["id"].endswith(shown)]
    assert f"x/{run[-8:]} will never finish" in monte.ok("status", "x").stderr
    assert monte.refusal("stop", run)["exit"] == 10


def test_up_waits_for_an_ssh_server_that_comes_up_late(rented, remote, monte):
    with contextlib.ExitStack() as booting:
        booting.enter_context(remote.sshd.switched_off())
        looks = []

        def listing(handle):
            # Each try to log in begins by asking the provider for the address.
            looks.extend(id for id, instance in rented.instances.items() if instance["status"] == "active")
            if len(looks) == 4:
                booting.close()
            return handle()

        rented.hooks["instances"] = listing
        assert monte.json(*remote.up_args())["problem"] is None
    monte.ok("box", "down")
    assert not rented.billing


def test_a_box_that_boots_without_its_watchdog_is_ended(rented, remote, monte, monkeypatch):
    rented.boots = False
    monkeypatch.setattr(preparation, "ARMING", 0)
    assert "did not start, so the box was ended" in monte.refusal(*remote.up_args())["cause"]
    assert (len(rented.instances), rented.billing) == (1, [])
