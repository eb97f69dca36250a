"""Gym's real servers, through the CLI, on a scripted model."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.gym import gym_eval_run, init, processes_under, read_lines, row, stored, write, write_benchmark
from support.tools import program

pytestmark = pytest.mark.slow

ROOT = Path("monte-gym")
COUNTER = "example_session_state_mgmt"
# The properties are out of alphabetical order, which the model must see.
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}, "because": {"type": "string"}}}
TOOLS = [{"type": "function", "name": "increment_counter", "parameters": SCHEMA, "strict": False}]
JUDGE = {"entrypoint": "app.py", "openai_base_url": "http://127.0.0.1:9/v1", "openai_model": "gpt-4.1"}


def add(monte, name):
    return monte.json("env", "add", "--eval", name, "--as", name)


def rewards(monte, exam):
    return {record["id"]: record.get("reward") for record in stored(monte, exam)}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_rewards_and_prompts_equal_those_of_gyms_own_cli(gym, tmp_path):
    def question(name, reply):
        return row(name, [reply], options=[{"A": "one"}, {"B": "two"}], expected_answer="A")

    def counting(name, *counts, last="done"):
        calls = [{"call": "increment_counter", "with": {"count": count}} for count in counts]
        return row(name, [*calls, last], tools=TOOLS, initial_count=1, expected_count=4)

    quiz = [
        question("right", "\\boxed{A}"),
        question("wrong", "\\boxed{B}"),
        question("empty", ""),
        question("thinks-wrong", "<think>\\boxed{B}</think>\\boxed{A}"),
        question("only-thinks", "<think>\\boxed{A}</think>"),
        question("cut", {"cut": "\\boxed{A} since"}),
    ]
    quiz[0]["responses_create_params"]["instructions"] = "Be brief."
    counts = [counting("twice", 1, 2), counting("short", 1), counting("bad-call", "x", 3, last={"cut": "I ha"})]
    write_benchmark(ROOT, "quiz", "mcqa", quiz)
    write_benchmark(ROOT, "count", COUNTER, counts)
    add(gym, "quiz")
    add(gym, "count")
    init(gym, "--visible", "quiz", "--visible", "count", "--temperature", 0.5, log=[tmp_path / "monte.jsonl"])

    run = gym.json("eval", "e", "--yes")
    theirs = gym_eval_run(ROOT.absolute(), ["quiz", "count"], concurrency=8, request_log=[tmp_path / "gym.jsonl"])

    ours = rewards(gym, "quiz") | rewards(gym, "count")
    assert ours == {name: rollout["reward"] for name, rollout in theirs.items()}
    assert {name for name in ours if ours[name]} == {"right", "thinks-wrong", "cut", "twice", "bad-call"}
    assert {each["exam"]: each["truncated"] for each in run["results"] if each["truncated"]} == {
        "quiz@1": 1,
        "count@1": 1,
    }

    # A token for each reply: one for each question, and eight over the three conversations.
    tokens = {each["exam"]: each["usage"] and each["usage"]["completion_tokens"] for each in run["results"]}
    assert (tokens["quiz@1"], tokens["count@1"]) == (6, 8)

    sent = [request for request in read_lines(tmp_path / "monte.jsonl") if "Plain" not in str(request)]
    assert {request["temperature"] for request in sent} == {0.5}
    assert all(isinstance(request["seed"], int) for request in sent)

    def prompts(requests):
        return sorted(json.dumps([request["messages"], request.get("tools")]) for request in requests)

    assert prompts(sent) == prompts(read_lines(tmp_path / "gym.jsonl"))
    assert not processes_under(tmp_path)


TRAINER = """
import json, pathlib, sys, urllib.request
job = json.loads(pathlib.Path(sys.argv[1]).read_text())
found = {}
for line in open(job["rows"]):
    task = json.loads(line)
    text = json.loads(task["messages"][-1]["content"].splitlines()[-1])[0]
    body = json.dumps({"task_id": task["id"], "text": text}).encode()
    request = urllib.request.Request(job["grader_url"], body, {"Content-Type": "application/json"})
    found[task["id"]] = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))["reward"]
pathlib.Path(sys.argv[2]).write_text(json.dumps(found))
pathlib.Path(job["output"], "weights").write_text("trained")
"""


def test_the_template_from_create_to_training(gym, tmp_path):
    gym.ok("env", "create", "sums")
    template = add(gym, "sums")
    assert template["tasks"] == 50
    gym.ok("env", "check", "sums")

    replies = {"plain": "4", "thinks": "<think>5</think>4", "opened": "5</think> 4", "only-thinks": "<think>4</think>"}
    replies |= {"never-closed": "<think>4"}
    expected = {"plain": 1, "thinks": 1, "opened": 1, "only-thinks": 0, "never-closed": 0}
    for split in ("test", "train"):
        rows = [row(f"{split}/{name}", [reply], expected_answer="4") for name, reply in replies.items()]
        write(ROOT / f"resources_servers/sums/data/{split}.jsonl", rows)
    gym.ok("env", "add", "--eval", "sums/test", "--as", "exam")
    gym.ok("env", "add", "--training", "sums", "--as", "practice")
    shutil.move(ROOT, "moved")
    elsewhere = type(gym)(gym.root, {"MONTE_GYM_ROOTS": "moved"})
    assert elsewhere.json("env", "add", "--eval", "sums", "--as", "again")["fingerprint"] == template["fingerprint"]
    assert {path.name for path in Path("moved").rglob("*.json*")} == {"train.jsonl", "dev.jsonl", "test.jsonl"}
    shutil.rmtree("moved")

    init(gym, "--visible", "exam", "--sealed", "sums")
    baseline = gym.json("eval", "e", "--yes")
    assert rewards(gym, "exam") == {f"test/{name}": reward for name, reward in expected.items()}
    assert gym.json("regrade", f"e/{baseline['id']}")["disagreements"] == []

    command = shlex.join([sys.executable, str(write(tmp_path / "trainer.py", TRAINER)), "{job}", str(tmp_path / "got")])
    recipe = ["--recipe", "grpo", "--source", "practice", "--trainer", "command", "--set", f"command={command}"]
    gym.ok("train", "e", *recipe, "--steps", 1, "--from-base", "--yes")
    assert json.loads((tmp_path / "got").read_text()) == {f"train/{name}": reward for name, reward in expected.items()}


def test_add_refuses_what_it_could_not_measure(gym):
    def refusal(kind, name="sums"):
        error = gym.refusal("env", "add", kind, name, "--as", "x")
        assert error["code"] == "E_REFUSAL"
        return error["cause"]

    gym.ok("env", "create", "sums")
    server = ROOT / "resources_servers/sums"
    write(ROOT / "benchmarks/untyped/config.yaml", {"config_paths": ["resources_servers/sums/configs/sums.yaml"]})
    assert "no task file of type benchmark" in refusal("--eval", "untyped")

    write(server / "data/dev.jsonl", [row("fine", []), {"prompt": "not a Gym row"}])
    assert "data/dev.jsonl row 2" in refusal("--eval")

    config = server / "configs/sums.yaml"
    edit(config, "domain: other", "domain: other\n      judge: {type: responses_api_models, name: policy_model}")
    assert "judged by the model under test" in refusal("--training")

    edit(config, "name: policy_model}", "name: judge}")
    write(config, config.read_text() + "\njudge: " + json.dumps({"responses_api_models": {"openai_model": JUDGE}}))
    assert "closed-weight" in refusal("--training")
    assert gym.json("env", "list") == []


def moody(name, rows):
    """An environment of the grader in moody_grader.py.in. With tools, its rollouts go through an agent."""
    shutil.copyfile(Path(__file__).with_name("moody_grader.py.in"), ROOT / "resources_servers/moody/app.py")
    write_benchmark(ROOT, name, "moody", rows)


@pytest.fixture
def moody_gym(gym):
    gym.ok("env", "create", "moody")
    return gym


CARRYING_ON = """
from fastapi import Request
from responses_api_agents.simple_agent.app import SimpleAgent, SimpleAgentRunRequest


class CarriesOn(SimpleAgent):
    async def run(self, request: Request, body: SimpleAgentRunRequest) -> dict:
        try:
            return (await super().run(request, body)).model_dump()
        except Exception as error:
            if b"Moody" in error.response_content or b"grader broke" in error.response_content:
                raise
            return {"reward": 0.0, "response": {"output": []}}


CarriesOn.run_webserver()
"""


def test_failures_are_never_zeros(moody_gym, tmp_path):
    replies = {name: name for name in ("right", "wrong", "raise", "judge", "mask")}
    replies |= {"model-500": {"status": 500}, "too-long": {"status": 400}}
    moody("mixed", [row(name, [reply]) for name, reply in replies.items()])
    write(ROOT / "responses_api_agents/carries_on/app.py", CARRYING_ON)
    for config in (ROOT / "resources_servers/moody/configs/moody.yaml", ROOT / "benchmarks/mixed/config.yaml"):
        edit(config, "    simple_agent:", "    carries_on:")
    add(moody_gym, "mixed")
    init(moody_gym, "--visible", "mixed")

    error = moody_gym.refusal("eval", "e", "--yes")

    assert error["code"] == "E_VERIFICATION"
    graded = {name: reward for name, reward in rewards(moody_gym, "mixed").items() if reward is not None}
    assert graded == {"right": 1, "wrong": 0}
    assert "PRINTED" not in next(moody_gym.root.glob("experiments/e/runs/*/log.txt")).read_text()
    assert not processes_under(tmp_path)


def test_a_server_that_lacks_a_module_says_how_to_install_it(moody_gym):
    moody("one", [row("right", ["right"])])
    edit(ROOT / "resources_servers/moody/app.py", "    Moody.run_webserver()", "    import needed_only_to_serve")
    add(moody_gym, "one")

    error = moody_gym.refusal("env", "check", "one")

    assert "No module named 'needed_only_to_serve'" in error["cause"]
    assert "-m pip install" in error["fix"]


def test_a_dead_grader_a_dead_model_and_ctrl_c_each_end_the_run(moody_gym, tmp_path):
    moody("ending", [row("fine", ["right"], tools=TOOLS), row("last", [{"from": "ENDING"}], tools=TOOLS)])
    add(moody_gym, "ending")
    requests = write(tmp_path / "requests.jsonl", "")
    init(moody_gym, "--visible", "ending", log=[requests])

    def launch(step):
        requests.write_text("")
        return type(moody_gym)(moody_gym.root, {"ENDING": json.dumps(step)}).start("eval", "e", "--yes")

    def ends(process, code, words):
        _, stderr = process.communicate(timeout=120)
        assert (process.returncode, words in stderr) == (code, True), stderr
        assert not processes_under(tmp_path)

    ends(launch("exit"), 13, "moody_resources_server exited with code 7")
    ends(launch({"exit": 3}), 13, "model server exited with code 3")
    process = launch({"hang": True})
    while "Task last" not in requests.read_text():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    ends(process, 1, "")
    assert [run["status"] for run in moody_gym.json("status", "e")["runs"]] == ["failed", "failed", "stopped"]

    ends(launch("right"), 0, "reusing")
    assert rewards(moody_gym, "ending") == {"fine": 1, "last": 1}
    regraded = moody_gym.json("regrade", "e/eval@0")
    assert (regraded["checked"], regraded["disagreements"]) == (4, [])


RAY_AND_JUDGE = """
import ray
from nemo_gym.base_resources_server import BaseResourcesServerConfig, BaseVerifyRequest, BaseVerifyResponse
from nemo_gym.base_resources_server import SimpleResourcesServer
from nemo_gym.config_types import ModelServerRef


class Config(BaseResourcesServerConfig):
    judge: ModelServerRef
    stop_token: str


class Grader(SimpleResourcesServer):
    ray_enabled = True
    config: Config

    async def verify(self, body: BaseVerifyRequest) -> BaseVerifyResponse:
        key = self.server_client.global_config_dict.judge.responses_api_models.openai_model.openai_api_key
        assert self.config.stop_token == "${kept}"
        length = await ray.remote(lambda text: len(text)).remote(body.response.output_text)
        return BaseVerifyResponse(**body.model_dump(), reward=length + 100 * len(key))


if __name__ == "__main__":
    Grader.run_webserver()
"""


def test_a_ray_grader_with_a_key_stays_on_loopback_and_off_the_disk(gym, tmp_path, monkeypatch):
    key = "sk-only-in-memory"
    monkeypatch.setenv("JUDGE_API_KEY", key)
    gym.ok("env", "create", "rays")
    write(ROOT / "resources_servers/rays/app.py", RAY_AND_JUDGE)
    write(ROOT / "env.yaml", {"judge_api_key": key})
    judge = {"type": "responses_api_models", "name": "judge"}
    blocks = {
        "rays_resources_server": {"resources_servers": {"rays": {"judge": judge, "stop_token": "\\${kept}"}}},
        "judge": {"responses_api_models": {"openai_model": JUDGE | {"openai_api_key": "${judge_api_key}"}}},
    }
    write_benchmark(ROOT, "lengths", "rays", [row("five", ["12345"], tools=TOOLS)], blocks=blocks)
    assert "JUDGE_API_KEY" in gym.ok("env", "add", "--eval", "lengths", "--as", "lengths").stderr
    init(gym, "--visible", "lengths")

    trace = tmp_path / "trace"
    strace = [program("strace"), "-f", "--seccomp-bpf", "-s", "4000", "-o", trace, "-e", "connect,bind,sendto,execve"]
    eval_run = [sys.executable, "-m", "monte_core", "eval", "e", "--yes"]
    subprocess.run([*strace, *eval_run], env=os.environ | {"MONTE_LOCAL": str(gym.root)}, check=True, timeout=500)

    assert rewards(gym, "lengths") == {"five": 5 + 100 * len(key)}
    calls = trace.read_text(errors="replace").splitlines()
    assert any("raylet" in call for call in calls if "execve" in call)
    assert not any(key in call for call in calls if "execve" in call)
    pattern = r'(?:connect|bind|sendto)\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    addresses = {found[1].removeprefix("::ffff:") for call in calls if (found := re.search(pattern, call))}
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1"}
    files = [Path(folder, name) for folder, _, names in os.walk(gym.root) for name in names]
    assert not [file for file in files if key.encode() in file.read_bytes()]
    assert not processes_under(tmp_path)
