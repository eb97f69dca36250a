"""An envelope and a rented box: the stand-in cloud rents out a real SSH server on loopback."""

import json

import pytest

from support.agents import approve, outside, shown, widening
from support.lab import wait_for


@pytest.mark.slow
def test_a_box_stops_its_run_at_the_spend_ceiling_without_the_laptop(own, monte, cloud, remote):
    own.init().eval()
    cloud.sshd, cloud.boots = remote.sshd, True
    price = monte.json(*remote.up_args())["price"]
    own.order(trainer="wait")

    def attempt(seconds):
        approve(monte, "--spend", price * (8 + 2 * seconds) / 3600, "--allow-set", "command")
        laptop = remote.start(*own.train_args("--remote", "--cycles", 2, command="loop"))
        wait_for(lambda: own.noted("jobs") or laptop.poll() is not None, 300)
        laptop.kill()
        return own.noted("jobs")

    widening(monte, attempt)
    outcome = remote.runs()[-1] / "outcome.json"
    wait_for(outcome.exists, 300)
    assert json.loads(outcome.read_text())["status"] == "stopped"
    # Until the laptop has heard, the whole loop stays reserved.
    assert monte.json("envelope", "list")[-1]["used"]["runs"] == 4
    wait_for(lambda: shown(monte)["used"]["runs"] == 1)
    envelope = shown(monte)
    [run] = envelope["runs"]
    assert (run["box"], run["status"], run["error"]["code"]) == ("gpu", "stopped", "E_ENVELOPE")
    assert envelope["used"]["spend"] >= envelope["ceilings"]["spend"]
    assert not own.survivors()
    assert "is spent" in outside(monte, *own.train_args("--remote"))
