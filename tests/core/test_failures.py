"""Servers, graders and trainers that fail, and monte itself being stopped or killed."""

import asyncio
import json
import re
import signal

import pytest

from monte_core.runs.patience import Patience
from support.lab import Lab, wait_for


@pytest.mark.parametrize("fault", [500, 429, 400, "garbage", "empty", "hang", "die"])
def test_a_failing_server_keeps_what_was_paid_for_and_scores_nothing(own, monte, fault):
    monte.ok("config", "set", "request_timeout", 3)
    own.init()
    own.order(fault=fault, on="dev question 3[89]")
    error = monte.refusal("eval", "x", "--yes", "--concurrency", 2)
    assert (error["code"], "dev-38" in error["cause"], "dev-39" in error["cause"]) == ("E_VERIFICATION", True, True)
    assert [(run["status"], run["results"]) for run in own.status()["runs"]] == [("failed", [])]
    assert not own.survivors()
    own.order()
    own.asked()
    assert own.eval()["results"][0]["score"] == 0.2
    assert sorted(prompt for prompt in own.asked() if "dev" in prompt) == ["dev question 38", "dev question 39"]


@pytest.mark.parametrize("fault", [500, "die"])
def test_no_rollouts_at_all_is_a_serving_error(own, monte, fault):
    own.add("dev", 500)
    own.init().order(fault=fault)
    assert monte.refusal("eval", "x", "--yes")["code"] == "E_SERVING"
    assert len(set(own.asked())) < 100, "it gives up early"
    assert not own.survivors()


def test_a_server_that_cannot_start(own, monte):
    own.init()
    for command, cause in (("no-such-server", "cannot be run"), ("sh -c 'echo bad flag; exit 4'", "code 4: bad flag")):
        error = monte.refusal("eval", "x", "--yes", "--serving-set", f"command={command}")
        assert (error["exit"], cause in error["cause"]) == (12, True)
    slow = ("--serving-set", "command=sleep 60", "--serving-set", "startup_timeout=0.2")
    assert "not ready" in monte.refusal("eval", "x", "--yes", *slow)["cause"]


def test_failures_as_wrong_is_only_for_a_checkpoint_and_is_recorded(own, monte):
    own.init()
    assert monte.refusal("eval", "x", "--yes", "--failures-as-wrong")["exit"] == 3
    own.eval()
    own.train()
    own.order(fault=400, on="question [01]$")
    run = own.eval("--failures-as-wrong")
    result = run["results"][0]
    assert (run["plan"]["failures_as_wrong"], result["failed"], result["score"], result["delta"]["lost"]) == (
        True,
        2,
        0.45,
        2,
    )


def test_truncated_answers_are_graded_and_counted(own):
    own.init().eval()
    own.train()
    own.order(fault="truncate", on="question [0-3]$")
    result = own.eval()["results"][0]
    assert (result["score"], result["truncated"], result["delta"]["truncated_flips"]) == (0.5, 4, 2)


@pytest.mark.parametrize("failure", ["1 / 0", "float('nan')", "None"])
def test_a_failing_grader_keeps_the_answers_and_scores_nothing(monte, tmp_path, failure):
    broken = tmp_path / "broken"
    (tmp_path / "g.py").write_text(
        "import os\n"
        "def grade(task, answer):\n"
        "    print(task['prompt'])\n"
        f"    if os.path.exists({str(broken)!r}) and task['id'].endswith('-1'): return {failure}\n"
        "    return float(answer == task['answer'])\n"
    )
    own = Lab(monte, tmp_path, own=True, grader=("--grader", "g.py")).init()
    broken.touch()
    error = monte.refusal("eval", "x", "--yes")
    assert (error["exit"], "dev-1" in error["cause"], "test-1" in error["cause"]) == (13, True, True)
    assert "test question" not in monte.ok("logs", f"x/{own.status()['runs'][0]['id']}").stdout
    broken.unlink()
    own.asked()
    assert (own.eval()["results"][0]["score"], own.asked()) == (0.2, [])


@pytest.mark.parametrize(
    ("order", "cause"), [("crash", "out of memory in layer 7"), ("nan", "loss of nan"), ("nothing", "no checkpoint")]
)
def test_a_chunk_that_fails_leaves_no_checkpoint(own, monte, order, cause):
    own.init().eval()
    own.order(trainer=order)
    error = monte.refusal(*own.train_args())
    assert (error["exit"], cause in error["cause"]) == (13, True)
    assert own.status()["checkpoints"] == []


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


def test_a_slow_queue_is_waited_for_and_silence_is_not():
    async def wait(patience, seconds):
        async with patience.waiting():
            await asyncio.sleep(seconds)

    async def queue():
        patience = Patience(0.5)
        return await asyncio.gather(*(wait(patience, n) for n in (0.2, 0.4, 0.6, 0.8, 60)), return_exceptions=True)

    assert [type(result) for result in asyncio.run(queue())] == [type(None)] * 4 + [TimeoutError]


def test_a_pipe_gets_plain_lines_with_the_time_left(lab, monte, monkeypatch):
    monkeypatch.setattr("monte_core.cli._console._PLAIN_EVERY_SECONDS", 0.05)
    lab.init().eval()
    lines = monte.ok(*lab.train_args("--set", "delay=0.1")).stderr.splitlines()
    assert lines
    assert all(re.fullmatch(r"sft to step 10: \d/10 steps, about \d+ s left", line) for line in lines)


def test_a_claim_can_finish_when_one_task_kills_the_server(own):
    own.init().loop()
    own.order(fault="die", on="test question 3$")
    result = own.eval("--claim", "--failures-as-wrong", "--concurrency", 1)["results"][0]
    assert (result["failed"], result["score"], own.survivors()) == (1, 19 / 40, [])


def test_a_second_ctrl_c_still_ends_the_trainer(own, monte):
    own.init().eval()
    own.order(trainer="wait", stubborn=True)
    process = monte.start(*own.train_args())
    for happened in ("jobs", "ignored"):
        wait_for(lambda happened=happened: own.noted(happened))
        process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert (process.returncode, own.survivors()) == (1, [])


def test_a_trainer_may_report_sparsely_but_not_stop_short(own, monte):
    own.init().eval()
    for steps, code in (([1, 2, 3], 13), ([5], 13), ([4, 8], 0), (list(range(10)), 0), ([], 0)):
        own.order(steps=steps)
        assert monte(*own.train_args()).exit == code, steps


def test_a_trainers_links_and_caches_cost_nothing(own):
    own.init().eval()
    own.order(trainer="untidy")
    checkpoint = own.train()
    (own.folder / "mine/skill.txt").write_text("0")
    own.order()
    assert own.eval("--checkpoint", own.train("--parent", checkpoint))["results"][0]["score"] == 0.8
