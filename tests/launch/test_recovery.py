"""monte itself being stopped or killed."""

import json
import signal

import pytest

from support.lab import wait_for


def stuck_eval(own, monte):
    own.init().order(fault="hang", on="dev question 39")
    process = monte.start("eval", "x", "--yes")
    run = wait_for(lambda: own.status()["runs"])[0]["id"]
    sheet = own.run_folder(run) / "results/dev.jsonl"
    wait_for(lambda: sheet.exists() and sheet.read_text().count("\n") == 39)
    return process, run, sheet


@pytest.mark.parametrize("how", ["stop", "ctrl-c"])
def test_stopping_an_eval(own, monte, how):
    process, run, _ = stuck_eval(own, monte)
    following = monte.start("logs", f"x/{run}", "--follow")
    assert "started" in following.stdout.readline()
    monte.ok("stop", f"x/{run}") if how == "stop" else process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, own.status()["runs"][0]["status"], own.survivors()) == (1, "stopped", [])
    assert following.stdout.read().endswith("stopped\n")
    following.communicate()


@pytest.mark.parametrize("how", ["stop", "launch"])
def test_a_killed_eval_is_abandoned_and_its_server_is_ended(own, monte, how):
    process, run, sheet = stuck_eval(own, monte)
    assert own.status()["runs"][0]["status"] == "running"
    process.kill()
    process.communicate()
    assert (own.status()["runs"][0]["status"], len(own.survivors())) == ("abandoned", 1)
    if how == "stop":
        monte.ok("stop", f"x/{run}")
        assert not own.survivors()
        assert monte.refusal("stop", f"x/{run}")["exit"] == 10
    with sheet.open("a") as file:
        file.write('{"id": "dev-39", "repeat": 0, "text": "lab')
    own.order()
    own.asked()
    assert own.eval()["results"][0]["score"] == 0.2
    assert [prompt for prompt in own.asked() if "dev" in prompt] == ["dev question 39"]
    assert not own.survivors()


@pytest.mark.parametrize("finished", [True, False])
def test_relaunching_an_abandoned_chunk_adopts_only_a_whole_checkpoint(own, monte, finished):
    own.init().eval()
    own.order(trainer="wait")
    process = monte.start(*own.train_args())
    wait_for(lambda: own.noted("jobs"))
    process.kill()
    process.communicate()
    abandoned = own.status()["runs"][-1]["id"]
    if finished:
        own.order()
        wait_for(lambda: list(own.run_folder(abandoned).glob("work/*/status")))
    else:
        monte.ok("stop", f"x/{abandoned}")
        own.order()
    checkpoint = own.train()
    outcome = json.loads((own.run_folder(checkpoint) / "outcome.json").read_text())
    assert (outcome["adopted"], len(own.noted("jobs"))) == ((abandoned, 1) if finished else (None, 2))
    assert own.eval()["results"][0]["score"] == 0.5
    assert not own.survivors()


def test_a_second_ctrl_c_still_ends_the_trainer(own, monte):
    own.init().eval()
    own.order(trainer="wait", stubborn=True)
    process = monte.start(*own.train_args())
    for happened in ("jobs", "ignored"):
        wait_for(lambda happened=happened: own.noted(happened))
        process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert (process.returncode, own.survivors()) == (1, [])
