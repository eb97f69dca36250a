"""Driving a launcher as the core does."""

import json
import sys

from monte_core.api import Command
from support.lab import wait_for

SHOW_ENV = "import json, os; os.write(1, json.dumps(dict(os.environ)).encode() + b'\\n')"
# Ray's documented way for a driver to give its workers its environment, as NeMo RL does.
RAY_DRIVER = """
import os, ray
ray.init(address="auto", runtime_env={"env_vars": dict(os.environ)})
group = ray.util.placement_group([{"CPU": 1}] * 2, strategy="STRICT_SPREAD")
assert group.wait(120)
print("driver holds", len(set(ray.util.placement_group_table(group)["bundles_to_node_id"].values())), "nodes")
"""


def python(code, *args, **fields):
    return Command(argv=(sys.executable, "-c", code, *map(str, args)), **fields)


def start(launcher, command, tmp_path):
    folder = tmp_path / "a job's 100% $folder"
    folder.mkdir()
    handle = json.loads(json.dumps(launcher.prepare(command, folder)))
    launcher.start(command, handle)
    return handle, folder / "log.txt"


def run(launcher, command, tmp_path):
    handle, log = start(launcher, command, tmp_path)
    wait_for(lambda: launcher.poll(handle) is not None)
    return launcher.poll(handle), log.read_text()


def shown_environments(log):
    return [json.loads(line) for line in log.splitlines() if line.startswith("{")]
