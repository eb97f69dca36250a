"""`box up` on a rented machine that is not ready, or whose provider stops answering."""

import signal

import pytest

from monte_core.api import Refusal
from monte_core.remote import fleet
from monte_plugin_lambda.provider import LambdaCloud


@pytest.fixture(autouse=True)
def rentable(cloud, remote):
    cloud.sshd, cloud.boots = remote.sshd, True


def test_a_box_that_allows_a_login_but_no_session_is_waited_for(remote, monte, monkeypatch):
    config, tries = remote.sshd.folder / "sshd_config", []
    good = config.read_text()
    with remote.sshd.switched_off():
        config.write_text(good + "MaxSessions 0\n")

    def require_watchdog(link, real=fleet.require_watchdog):
        tries.append(link)
        # More tries than a job's connection may drop.
        if len(tries) == 105:
            config.write_text(good)
            remote.sshd.process.send_signal(signal.SIGHUP)
        real(link)

    monkeypatch.setattr(fleet, "require_watchdog", require_watchdog)
    assert monte.json(*remote.up_args("--stack", "mock"))["stacks"] == ["mock"]
    assert len(tries) >= 105


def test_a_providers_refusal_is_reported_at_once_with_the_bill(remote, monte, monkeypatch):
    refused = []

    def machines(self):
        refused.append(self)
        raise Refusal("E_BOX", "the key is revoked", "make a new one")

    def require_watchdog(link, real=fleet.require_watchdog):
        monkeypatch.setattr(LambdaCloud, "machines", machines)
        real(link)

    monkeypatch.setattr(fleet, "require_watchdog", require_watchdog)
    assert "it is billing" in monte.refusal(*remote.up_args())["fix"]
    assert len(refused) == 1
