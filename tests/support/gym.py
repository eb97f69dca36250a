"""Gym roots, a scripted model and Gym's own CLI, for the tests and benchmarks/gym.py."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import yaml

from monte_core.api import ProcessGroup, free_port, public_environment
from support.tools import TOOLS

STACK = TOOLS / "gym/stacks/gym"
MODEL = Path(__file__).with_name("scripted_model.py")


def link_stack(root):
    (root / "stacks").mkdir(parents=True)
    (root / "stacks/gym").symlink_to(STACK)


def row(name, script, *, tools=None, **fields):
    """A Gym row that makes the scripted model follow `script`."""
    params = {"input": [{"role": "user", "content": f"Task {name}\n{json.dumps(script)}"}]}
    return {"id": name, "responses_create_params": params | ({"tools": tools} if tools else {}), **fields}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        content = "".join(json.dumps(each) + "\n" for each in content)
    path.write_text(yaml.safe_dump(content) if isinstance(content, dict) else content)
    return path


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_benchmark(root, name, server, rows, *, agent=None, blocks=None):
    """An eval config that gives `rows` to the agent of the resources server `server`."""
    folder = f"benchmarks/{name}"
    write(root / folder / "rows.jsonl", rows)
    write(root / folder / "prepare.py", f"import pathlib\n\nprepare = lambda: pathlib.Path('{folder}/rows.jsonl')\n")
    dataset = {
        "name": name,
        "type": "benchmark",
        "jsonl_fpath": f"{folder}/rows.jsonl",
        "prepare_script": f"{folder}/prepare.py",
    }
    declared = {f"{server}_simple_agent": {"responses_api_agents": {"simple_agent": {"datasets": [dataset]}}}}
    config = {"config_paths": [f"resources_servers/{server}/configs/{server}.yaml"], **(agent or declared)}
    write(root / folder / "config.yaml", config | (blocks or {}))
    return dataset


def serving(*log):
    command = shlex.join([sys.executable, str(MODEL), "{port}", *map(str, log)])
    return ["--serving", "command", "--serving-set", f"command={command}"]


def processes_under(folder):
    """Live processes that work in `folder`, as whatever a test's commands start does."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and Path(process.cwd().removesuffix(" (deleted)")).is_relative_to(folder):
                found.append(process.cmdline())
    return found


def gym_eval_run(root, benchmarks, *, concurrency, request_log=()):
    """The rollouts of `gym eval run` on the scripted model, by task id. Gym writes into `root`."""
    port, group = free_port(), ProcessGroup(uuid.uuid4().hex)
    with tempfile.TemporaryDirectory(prefix="gym") as home:
        # This file keeps Ray from probing cloud metadata addresses.
        write(Path(home, "ray_bootstrap_config.yaml"), "{}")
        for server in (STACK / "venv").glob("lib/*/site-packages/*/*/app.py"):
            venv = Path(home, "venvs", *server.parts[-3:-1], ".venv")
            venv.parent.mkdir(parents=True)
            venv.symlink_to(STACK / "venv")
        env = public_environment() | {
            "HOME": home,
            "HF_HUB_OFFLINE": "1",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "NEMO_GYM_OTEL_ENABLED": "0",
            "PYTHONDONTWRITEBYTECODE": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "UV_OFFLINE": "1",
        }
        argv = [STACK / "venv/bin/gym", "eval", "run", *(word for name in benchmarks for word in ("--benchmark", name))]
        argv += ["--model-type", "vllm_model", "--model", "m", "--model-url", f"http://127.0.0.1:{port}/v1"]
        argv += ["--model-api-key", "none", "--split", "benchmark", "-o", "out/r.jsonl", "--concurrency", concurrency]
        argv += ["+skip_venv_if_present=true", f"+uv_venv_dir={home}/venvs", f"+head_server.port={free_port()}"]
        log = root / "gym.log"
        model = group.start([sys.executable, MODEL, str(port), *request_log], env=env, log=log)
        gym = group.start(list(map(str, argv)), env=env, log=log, cwd=root)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                gym.wait(500)
        finally:
            group.end(grace=2)
            model.wait()
        assert gym.wait() == 0, log.read_text()[-3000:]
    names = {each["_ng_task_index"]: each["id"] for each in read_lines(root / "out/r_materialized_inputs.jsonl")}
    return {names[each["_ng_task_index"]]: each for each in read_lines(root / "out/r.jsonl")}


def init(monte, *options, log=()):
    """Start the experiment `e` on the scripted model. Without `--sealed`, two quick plain exams decide."""
    if "--sealed" not in options:
        for name, role in (("plain-dev", "--visible"), ("plain-test", "--sealed")):
            rows = [{"prompt": f"Plain {name} {number}", "answer": "yes"} for number in range(2)]
            monte.ok("env", "add", "--eval", write(monte.root.with_name("plain.jsonl"), rows), "--as", name)
            options = (role, name, *options)
    model = write(monte.root.with_name("model") / "weights", "none").parent
    monte.ok("experiment", "init", "e", "--model", model, *options, *serving(*log))


def stored(monte, exam):
    """The newest run's per-task records of one exam."""
    return read_lines(max(monte.root.glob(f"experiments/e/runs/*/results/{exam}*.jsonl")))
