"""What happens to a terminal, or is done at one: it is closed, hung up, paused or interrupted."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from monte_core import Workspace
from monte_core.api import Console, EvalRequest
from support.lab import wait_for


def start(monte, args, env=(), **streams):
    env = {**os.environ, "MONTE_LOCAL": str(monte.root), "TERM": "xterm", **dict(env)}
    return subprocess.Popen([sys.executable, "-m", "monte_core", *map(str, args)], env=env, **streams)


def on_a_terminal_that_closes(own, args, under_way):
    terminal, child = pty.openpty()
    process = start(own.monte, args, stdin=child, stdout=child, stderr=child)
    os.close(child)
    os.set_blocking(terminal, False)

    def read_until_under_way():
        try:
            os.read(terminal, 65536)
        except BlockingIOError:
            return under_way()

    wait_for(read_until_under_way)
    os.close(terminal)
    return process


@pytest.mark.parametrize("at_once", [False, True])
def test_a_loop_goes_on_when_its_terminal_has_gone(own, at_once):
    own.init().order(trainer="wait")
    loop = own.train_args("--cycles", 2, command="loop")
    process = on_a_terminal_that_closes(own, loop, lambda: at_once or own.noted("jobs"))
    own.order()
    assert process.wait(60) == 0
    assert [run["status"] for run in own.status()["runs"]] == ["succeeded"] * 5


@pytest.mark.parametrize("kind", ["train", "eval"])
def test_a_hang_up_is_a_stop(own, kind):
    own.init()
    if kind == "train":
        own.eval()
    own.asked()
    own.order(trainer="wait", fault="hang")
    args, seen = (own.train_args(), "jobs") if kind == "train" else (["eval", "x", "--yes"], "requests")
    process = on_a_terminal_that_closes(own, args, lambda: own.noted(seen))
    for _ in range(2):
        process.send_signal(signal.SIGHUP)
        time.sleep(0.005)
    assert process.wait(60) == 1
    run = own.status()["runs"][-1]
    assert (run["status"], run["error"], own.survivors()) == ("stopped", None, [])


@pytest.mark.parametrize("closed", [[0], [1], [2], [0, 1, 2]])
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_stream_fails_nothing(lab, monte, closed, flags):
    lab.init()
    for command in (["eval", "x", "--yes"], ["status", "x"]):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = start(monte, command + flags, preexec_fn=lambda: list(map(os.close, closed)), **pipes)
        assert b"Traceback" not in b"".join(process.communicate(timeout=60))
        assert process.returncode == 0
    assert [run["status"] for run in lab.status()["runs"]] == ["succeeded"]


def test_a_full_disk_under_stderr_fails_nothing_and_under_stdout_is_reported(lab, monte):
    lab.init().eval()
    with Path("/dev/full").open("w") as full:
        assert start(monte, ["eval", "x", "--yes"], stdout=subprocess.DEVNULL, stderr=full).wait(60) == 0
        assert start(monte, ["export", "x"], stdout=full, stderr=subprocess.DEVNULL).wait(60) != 0


@pytest.mark.parametrize("module", ["typer", "monte_core.cli._app", "monte_core.workspace", "monte_core.ledger.store"])
def test_ctrl_c_during_start_up_is_one_line(lab, monte, module):
    lab.init()
    program = (
        "import os, sys\n"
        f"sys.addaudithook(lambda event, args: (event, args[:1]) == ('import', ({module!r},)) "
        "and os.kill(os.getpid(), 2))\n"
        "from monte_core.cli import main\n"
        "main()"
    )
    env = {**os.environ, "MONTE_LOCAL": str(monte.root)}
    done = subprocess.run([sys.executable, "-c", program, "status", "x"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (1, "aborted: interrupted (run it again to go on)")


def test_ctrl_c_that_lands_in_a_finaliser_is_not_lost(lab, monte):
    class Unlucky:
        def __del__(self):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(1)

    class Watcher(Console):
        def started(self, run):
            Unlucky()

    lab.init("--serving-set", "delay=5")
    with pytest.raises(KeyboardInterrupt):
        Workspace(monte.root, Watcher()).launch(EvalRequest(experiment="x"), yes=True)
    assert lab.status()["runs"][0]["status"] == "stopped"


def test_a_hail_of_ctrl_c_ends_with_exit_1(own, monte):
    own.init().order(fault="hang")
    process = monte.start("eval", "x", "--yes")
    wait_for(lambda: own.noted("requests"))
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.03)
    output = process.communicate()
    assert (process.returncode, "Traceback" in output[1]) == (1, False), output[1]
    monte("stop", "x/latest")


@pytest.mark.parametrize("paused", ["monte", "monte and the server"])
def test_a_pause_costs_no_answer(own, monte, paused):
    own.init().loop()
    own.asked()
    own.order(fault="hold", on="test question 3[0-4]")
    # Every deadline together comes to less than the pause.
    limits = {"MONTE_REQUEST_TIMEOUT": "1", "MONTE_GRADE_TIMEOUT": "1"}
    args = ["eval", "x", "--claim", "--yes", "--failures-as-wrong", "--json"]
    process = start(monte, args, limits, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    wait_for(lambda: len(own.noted("requests")) == 40)
    stopped = [process.pid, *(own.noted("pids")[-1:] if paused != "monte" else ())]
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    own.order()
    time.sleep(4.5)
    for pid in stopped:
        os.kill(pid, signal.SIGCONT)
    [result] = json.loads(process.communicate(timeout=60)[0])["results"]
    assert (result["delta"]["value"], result["failed"]) == (0.3, 0)
    assert result["usage"]["latency_p95"] < 4


def test_a_paused_run_can_be_stopped(own, monte):
    own.init().order(fault="hang")
    process = monte.start("eval", "x", "--yes")
    wait_for(lambda: own.noted("requests"))
    process.send_signal(signal.SIGSTOP)
    assert monte.json("stop", "x/latest")["status"] == "stopped"
    process.communicate(timeout=60)
    assert (process.returncode, own.survivors()) == (1, [])
