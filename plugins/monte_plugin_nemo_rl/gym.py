"""A frozen Gym environment, made ready for the Gym 0.4.0 inside NeMo RL."""

import json
import shutil
from pathlib import Path

import yaml

_KINDS = {"resources_servers", "responses_api_agents", "responses_api_models"}


def stage(frozen: Path, rows: Path, root: Path) -> Path:
    """Write a Gym root, with `config.yaml`, and return the path of the rows in Gym's form."""
    shutil.copytree(frozen, root, ignore=shutil.ignore_patterns("tasks.jsonl"), copy_function=shutil.copyfile)
    blocks = {}
    for name, block in yaml.safe_load((root / "config.yaml").read_text()).items():
        for kind in _KINDS.intersection(block):
            [(directory, server)] = block[kind].items()
            code = root / kind / directory
            if code.is_dir():
                if not (code / "pyproject.toml").exists():
                    (code / "requirements.txt").touch()
                # That Gym has no search path, but takes an absolute path where a folder's name belongs.
                directory = str(code)
            blocks[name] = {kind: {directory: server}}
    (root / "config.yaml").write_text(yaml.safe_dump(blocks))
    agent = {"type": "responses_api_agents", "name": json.loads((root / "gym.json").read_text())["agent"]}
    with rows.open(encoding="utf-8") as tasks, (root / "rows.jsonl").open("w") as out:
        out.writelines(json.dumps(json.loads(task)["gym"] | {"agent_ref": agent}) + "\n" for task in tasks)
    return root / "rows.jsonl"
