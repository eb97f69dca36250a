"""What needs no Gym: the template, the roots, installing, and what counts as the grader."""

import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_plugin_gym.blocks import Server, behaviour
from monte_plugin_gym.files import Finder
from monte_plugin_gym.rows import Rows
from monte_plugin_gym.sources import copy_roots
from support.gym import write


def test_create_prints_the_layout_and_never_overwrites(monte):
    assert monte.ok("env", "create", "support_escalation").stdout.splitlines() == [
        "Created monte-gym/resources_servers/support_escalation/",
        "  app.py",
        "  configs/support_escalation.yaml",
        "  data/",
        "Write the verify method in app.py, then add it with monte env add.",
        "next: monte env add --help",
    ]
    grader = write(Path("monte-gym/resources_servers/support_escalation/app.py"), "mine")
    assert monte.refusal("env", "create", "support_escalation")["code"] == "E_REFUSAL"
    assert grader.read_text() == "mine"


@pytest.mark.parametrize("name", ["Support", "a-b", "../up", "a b", "é", "a\n", "a" * 300])
def test_create_refuses_a_bad_name(monte, name):
    assert monte.refusal("env", "create", name)["code"] == "E_REFUSAL"
    assert not Path("monte-gym").exists()


def test_the_first_root_is_written_and_wins(monte, monkeypatch):
    for roots in ("second", "first:second"):
        monkeypatch.setenv("MONTE_GYM_ROOTS", roots)
        monte.ok("env", "create", "sums")
    listed = [(row["name"], row["kind"], row["origin"]) for row in monte.json("env", "list", "--available")]
    assert listed == [("sums", "eval", "first"), ("sums", "training", "first"), ("sums/test", "eval", "first")]

    write(Path("second/resources_servers/sums/stale.py"), "")
    write(Path("second/resources_servers/other/app.py"), "")
    write(Path("first/env.yaml"), "judge_api_key: secret")
    copy_roots([Path("first"), Path("second")], Path("copy"))
    names = {path.name for path in Path("copy").rglob("*")}
    assert "other" in names
    assert not names & {"stale.py", "env.yaml"}


def test_names_are_looked_up_among_gyms_own(gym):
    assert {"name": "gpqa", "kind": "eval", "origin": "gym", "format": "gym"} in gym.json("env", "list", "--available")
    unknown = gym.refusal("env", "add", "--training", "mcqaa", "--as", "x")
    assert unknown["code"] == "E_NOT_FOUND"
    assert "mcqa" in unknown["fix"]
    assert gym.refusal("env", "add", "--training", "zzzzzz", "--as", "x")["fix"] == "monte env list --available"
    assert "type benchmark" in gym.refusal("env", "add", "--eval", "mcqa", "--as", "x")["cause"]
    assert "type train" in gym.refusal("env", "add", "--training", "gpqa", "--as", "x")["cause"]


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python"])
def test_install_refuses_an_unfit_python(monte, python):
    if python == sys.executable and sys.version_info >= (3, 13, 14):
        python = write(Path("old"), "#!/bin/sh\necho 3 13 0")
        python.chmod(0o755)
    assert "--python" in monte.refusal("stack", "install", "gym", "--python", python)["fix"]


def test_a_failed_install_tries_each_tool_and_leaves_nothing(monte, tmp_path, monkeypatch):
    for tool in ("uv", "conda"):
        write(tmp_path / "bin" / tool, f"#!/bin/sh\necho {tool} is offline; exit 1").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "conda is offline" in monte.refusal("stack", "install", "gym")["cause"]
    assert not (monte.root / "stacks/gym").exists()
    monkeypatch.setenv("PATH", os.devnull)
    assert "none of uv" in monte.refusal("stack", "install", "gym")["cause"]


def test_a_killed_install_is_not_used(monte):
    write(monte.root / "stacks/gym/venv/bin/python", "")
    monte.ok("env", "create", "sums")
    assert monte.refusal("env", "add", "--eval", "sums", "--as", "x")["fix"] == "monte stack install gym"


def test_a_grader_is_frozen_with_what_it_uses_and_without_any_tasks(tmp_path):
    imports = (
        "import os, helpers\nfrom resources_servers.base.app import A\nfrom resources_servers import (\n  near,\n)\n"
        "from ..relative import b\nfrom responses_api_agents.simple_agent.app import C\n"
    )
    used = {
        "own/resources_servers/mine/app.py": imports,
        "own/resources_servers/mine/configs/rubric.yaml": "rubric: be kind",
        "own/resources_servers/mine/data/prices.jsonl": [{"apple": 1}],
        "own/resources_servers/near/__init__.py": "",
        "own/resources_servers/relative/b.py": "",
        "own/helpers.py": "from deep.er import *",
        "own/deep/er.py": "",
        "own/prompts/judge.txt": "",
        "prepared/resources_servers/mine/data/index.db": "",
        "gym/resources_servers/base/app.py": "",
    }
    unused = {
        "prepared/resources_servers/mine/data/cache.txt": "",
        "own/resources_servers/mine/configs/mine.yaml": "entrypoint: app.py",
        "own/resources_servers/mine/data/train.jsonl": [{"responses_create_params": {}}],
        "own/resources_servers/mine/data/train_metrics.json": "",
        "own/resources_servers/mine/data/sealed.jsonl": [{"question": "raw"}],
        "own/benchmarks/mine/config.yaml": "jsonl_fpath: resources_servers/mine/data/sealed.jsonl",
        "own/resources_servers/mine/tests/test_app.py": "",
        "own/resources_servers/mine/README.md": "",
        "own/resources_servers/base/configs/only_a_config.yaml": "entrypoint: app.py",
        "own/resources_servers/unrelated/app.py": "",
        "gym/resources_servers/mine/hidden.py": "",
        "gym/responses_api_agents/simple_agent/app.py": "",
    }
    for path, content in (used | unused).items():
        write(tmp_path / path, content)
    server = Server(
        "resources_servers", "mine", {"entrypoint": "app.py", "prompt": "prompts/judge.txt", "index": "data/index.db"}
    )
    found = Finder.over(tmp_path / "own", tmp_path / "prepared", tmp_path / "gym").needed_by([server])
    assert sorted(str(file.relative_to(tmp_path)) for file in found.values()) == sorted(used)


def judged(grader, judge, *, model="llama", **settings):
    reference = {"type": "responses_api_models", "name": judge}
    servers = {
        grader: Server("resources_servers", "g", {"judge_model_server": reference, **settings}),
        judge: Server("responses_api_models", "openai_model", {"openai_model": model}),
    }
    return behaviour(servers, grader)


def test_a_grader_is_its_settings_and_its_judge_but_not_their_names():
    assert judged("a", "b") == judged("dev_a", "dev_b", description="another")
    assert judged("a", "b") != judged("a", "b", model="qwen")
    assert judged("a", "b") != judged("a", "b", grading_mode="lenient")


@pytest.mark.parametrize(
    ("settings", "closed"),
    [
        ({"openai_model": "gpt-4.1-mini"}, True),
        ({"model": "us.anthropic.claude-sonnet-4"}, True),
        ({"judge_model": "openai/o3"}, True),
        ({"judge": {"model_name": "google/gemini-2.5-pro"}}, True),
        ({"openai_base_url": "https://api.openai.com/v1", "openai_model": "ft:judge"}, True),
        ({"model": "openai/gpt-oss-120b", "base_url": ["http://127.0.0.1:8000/v1"]}, False),
        ({"model": "Qwen/Qwen3-32B", "description": "cheaper than gpt-4"}, False),
    ],
)
def test_closed_weight_judges(settings, closed):
    assert Server("responses_api_models", "any", settings).names_closed_model is closed


def ids(path, rows):
    write(path, [{"row": row, "chat": {"messages": []}} for row in rows])
    return [task.id for task in Rows.read(path).tasks()]


@given(rows=st.lists(st.dictionaries(st.sampled_from(["id", "uuid", "q"]), st.sampled_from([1, "1", "a", "", None]))))
def test_task_ids_are_unique_and_do_not_depend_on_order(rows, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "gym-rows.jsonl"
    forward, backward = ids(path, rows), ids(path, rows[::-1])[::-1]
    assert len(set(forward)) == len(rows)
    assert "" not in forward
    texts = [json.dumps(row, sort_keys=True) for row in rows]
    assert sorted(zip(forward, texts, strict=True)) == sorted(zip(backward, texts, strict=True))
