"""Launches inside someone else's program: a notebook, a thread, or a process that lives long."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.lab import wait_for

PRELUDE = """
import asyncio, sys, threading
from monte_core import Workspace
from monte_core.api import EvalRequest

def launch():
    Workspace(sys.argv[1]).launch(EvalRequest(experiment="x"), yes=True)
"""
IN_A_LOOP = """
async def cell():
    try:
        launch()
    except KeyboardInterrupt:
        print("interrupted")

asyncio.run(cell())
"""
IN_A_THREAD = """
threading.Thread(target=launch, daemon=True).start()
input()
print("alive")
"""


@pytest.fixture
def host(lab, monte):
    """Start a program whose eval would take ten minutes, and return it with its run once tasks are being asked."""
    lab.init("--serving-set", "delay=600")
    started = []

    def start(source):
        argv = [sys.executable, "-c", PRELUDE + source, monte.root]
        started.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        [journal] = wait_for(lambda: list(monte.root.glob("experiments/x/runs/*/ungraded/test.jsonl")))
        return started[0], f"x/{journal.parents[1].name}"

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_an_eval_inside_a_running_event_loop_can_be_stopped(host, monte):
    process, run = host(IN_A_LOOP)
    assert monte.json("stop", run)["status"] == "stopped"
    assert process.communicate(timeout=60)[0] == "interrupted\n"
    assert process.returncode == 0


def test_stop_does_not_kill_the_program_whose_thread_launched_the_run(host, monte):
    process, run = host(IN_A_THREAD)
    result = monte("stop", run, "--json")
    assert process.communicate("\n", timeout=60)[0] == "alive\n"
    assert json.loads(result.stdout)["error"]["code"] == "E_REFUSAL"
    assert "thread" in result.stderr


@pytest.fixture
def gpu(own, monkeypatch):
    """There is no GPU here, so the driver's replies are scripted on the real pynvml module."""
    import pynvml

    pids = []
    replies = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda gpu: "H100",
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in pids],
        "nvmlDeviceGetMemoryInfo": lambda gpu: pynvml.c_nvmlMemory_t(total=80, used=1),
    }
    for name, reply in replies.items():
        monkeypatch.setattr(pynvml, name, reply)
    monkeypatch.setattr("monte_core.launch.preflight._RELEASE_SECONDS", 1)
    monkeypatch.setattr("monte_core.launch.preflight._found_free", set())
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    own.init("--serving-set", "gpus=1").eval()
    return pids


def test_a_gpu_that_was_free_is_checked_again(gpu, refuses):
    gpu.append(4242)
    refuses("eval x --yes", "E_PREFLIGHT", "in use by process 4242", "CUDA_VISIBLE_DEVICES")


def test_the_driver_is_given_time_to_free_the_last_runs_memory(gpu, own, monkeypatch):
    import pynvml

    used = iter([70, 70])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda gpu: SimpleNamespace(total=80, used=next(used, 1)))
    assert own.eval()["status"] == "succeeded"
    assert not list(used)


def test_this_process_may_be_the_one_unknown_occupant_in_a_container(gpu, own, refuses, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: True)))
    gpu.append(4242)
    assert own.eval()["status"] == "succeeded"
    for occupants in ([4242, 4343], [os.getpid(), 4242]):
        gpu[:] = occupants
        refuses("eval x --yes", "E_PREFLIGHT", "in use by process 4242", "CUDA_VISIBLE_DEVICES")
