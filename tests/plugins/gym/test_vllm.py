import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from monte_core.testing import ServingSuite
from monte_plugin_gym import machine, monte_serving_stacks
from monte_plugin_gym.vllm import Vllm
from support.gym import MODEL, write
from support.tiny_model import build_tiny_model

EVERY_OPTION = {
    "dtype": "float16",
    "max_model_len": 4096,
    "tensor_parallel_size": 2,
    "data_parallel_size": 4,
    "gpu_memory_utilization": 0.8,
    "tool_call_parser": "hermes",
    "reasoning_parser": "qwen3",
    "enforce_eager": True,
    "trust_remote_code": True,
}


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    """Puts a `vllm` on PATH that runs the given shell lines."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def install(script):
        version = '[ "$1" = --version ] && { echo "INFO starting"; echo "${SHIM_VERSION:-0.35.0}"; exit; }'
        write(tmp_path / "bin/vllm", f"#!/bin/sh\n{version}\n{script}\n").chmod(0o755)

    return install


@pytest.fixture
def scripted_vllm(vllm):
    vllm(f'SERVED_NAME="${{SERVED_NAME:-$8}}" exec {sys.executable} {MODEL} "$6"')


@pytest.fixture
def gpus(monkeypatch):
    """NVML's answers on a machine with two GPUs."""
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": ["NVIDIA A10", "NVIDIA H100"].__getitem__,
        "nvmlDeviceGetUUID": ["GPU-aaaa", "GPU-bbbb"].__getitem__,
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: [],
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(used=0, total=1),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def init(monte, model, *options):
    for exam in ("dev", "test"):
        rows = [{"prompt": f'{exam} {number}\n["yes"]', "answer": ["yes", "no"][number % 2]} for number in range(4)]
        monte.ok("env", "add", "--eval", write(Path(f"{exam}.jsonl"), rows), "--as", exam + "s")
    model = model or write(Path("model/weights"), "none").parent
    exams = ["--visible", "devs", "--sealed", "tests"]
    monte.ok("experiment", "init", "e", "--model", model, *exams, "--max-tokens", 4, "--serving", "vllm", *options)


@pytest.mark.usefixtures("scripted_vllm")
class TestConformance(ServingSuite):
    name = "vllm"

    @pytest.fixture
    def model(self, tmp_path):
        return write(tmp_path / "model/weights", "none").parent


@pytest.mark.slow
def test_lifecycle_on_a_real_server(monte, vllm, tmp_path, monkeypatch):
    vllm(f'exec {sys.executable} {Path(__file__).with_name("vllm_shim.py")} "$@"')
    monkeypatch.setenv("SHIM_RECORD", str(tmp_path / "record.json"))
    init(monte, build_tiny_model(tmp_path / "tiny"), "--serving-set", "tool_call_parser=hermes")

    run = monte.json("eval", "e", "--yes")

    assert [result["tasks"] for result in run["results"]] == [4, 4]
    record = json.loads((tmp_path / "record.json").read_text())
    line = " ".join(record["argv"])
    for words in ("--host 127.0.0.1", "--generation-config vllm", "--dtype bfloat16", "--enable-auto-tool-choice"):
        assert words in line
    assert (record["env"]["VLLM_NO_USAGE_STATS"], record["env"]["VLLM_HOST_IP"]) == ("1", "127.0.0.1")
    alive = [pid for pid in record["pids"] if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]
    assert not alive


def test_a_server_that_dies_while_loading_is_reported_with_its_last_words(monte, vllm):
    vllm("echo CUDA out of memory; exit 1")
    init(monte, None)
    error = monte.refusal("eval", "e", "--yes")
    assert error["code"] == "E_SERVING"
    assert "CUDA out of memory" in error["cause"]


def test_a_server_with_another_name_is_never_taken_for_ours(monte, scripted_vllm, monkeypatch):
    monkeypatch.setenv("SERVED_NAME", "stale")
    init(monte, None, "--serving-set", "startup_timeout=2")
    assert "not ready after 2 s" in monte.refusal("eval", "e", "--yes")["cause"]


def test_version_and_options_make_the_cohort(monte, scripted_vllm, monkeypatch):
    init(monte, None)
    assert monte.json("eval", "e", "--yes")["results"][0]["score"] == 0.5
    monte.ok("eval", "e", "--dry-run", "--serving-set", "startup_timeout=5")
    assert "dtype" in monte.refusal("eval", "e", "--dry-run", "--serving-set", "dtype=float16")["cause"]
    monkeypatch.setenv("SHIM_VERSION", "0.36.0")
    error = monte.refusal("eval", "e", "--dry-run")
    assert error["code"] == "E_NOT_COMPARABLE"
    assert "version" in error["cause"]


def test_without_vllm_the_refusal_says_how_to_get_it(monte, scripted_vllm, monkeypatch):
    init(monte, None)
    monkeypatch.setattr(machine, "vllm_program", lambda: None)
    assert "pip install" in monte.refusal("eval", "e", "--dry-run")["fix"]


@pytest.mark.parametrize(
    ("visible", "names"),
    [("1", ["NVIDIA H100"]), ("1,0", ["NVIDIA H100", "NVIDIA A10"]), ("GPU-aa", ["NVIDIA A10"]), ("", []), ("-1", [])],
)
def test_it_is_preferred_exactly_when_a_gpu_is_visible(gpus, scripted_vllm, monkeypatch, visible, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    [plugin] = monte_serving_stacks()
    assert plugin.preference() == (2 if names else 0)
    assert Vllm().describe(None).cohort["device"] == (names[0] if names else "unknown")


def test_a_gpu_alone_does_not_make_it_the_default(gpus, monkeypatch):
    monkeypatch.setattr(machine, "vllm_program", lambda: None)
    assert [plugin.preference() for plugin in monte_serving_stacks()] == [0]


def test_a_run_ends_only_when_the_driver_has_let_the_server_go(monte, scripted_vllm, monkeypatch):
    seen = [{7}, {7, 99}, {7, 99}, {7}, "not asked again"]
    monkeypatch.setattr(machine, "gpu_processes", lambda: seen.pop(0))
    init(monte, None)
    monte.ok("eval", "e", "--yes")
    assert seen == ["not asked again"]


@pytest.mark.optin
def test_vllm_parses_the_arguments(tmp_path):
    """Needs vLLM but no GPU. VLLM_PYTHON may name another interpreter that has it."""
    script = """
import json, sys
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.utils.argparse_utils import FlexibleArgumentParser
parsed = make_arg_parser(FlexibleArgumentParser()).parse_args(sys.argv[1:])
validate_parsed_serve_args(parsed)
print(json.dumps(vars(parsed), default=str))
"""
    env = os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    argv = [env.pop("VLLM_PYTHON", sys.executable), "-c", script, *Vllm(**EVERY_OPTION).arguments(tmp_path, 8123, "n")]
    parsed = json.loads(subprocess.check_output(argv, env=env, text=True).splitlines()[-1])
    fixed = {"model_tag": str(tmp_path), "host": "127.0.0.1", "port": 8123, "served_model_name": ["n"]}
    expected = {**EVERY_OPTION, **fixed, "generation_config": "vllm", "enable_auto_tool_choice": True}
    assert {key: parsed[key] for key in expected} == expected


@pytest.mark.optin
def test_on_a_gpu(monte, smollm2):
    if not (machine.vllm_program() and machine.gpu_names()):
        pytest.skip("needs a GPU and vLLM")
    before = machine.gpu_processes()
    init(monte, smollm2, "--serving-set", "enforce_eager=true")
    run = monte.json("eval", "e", "--yes")
    assert [result["tasks"] for result in run["results"]] == [4, 4]
    assert machine.gpu_names()[0] in json.dumps(run["plan"])
    assert machine.gpu_processes() <= before
