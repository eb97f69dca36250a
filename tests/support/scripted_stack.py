"""A serving stack that replies from a script, so that a test can put any file to any replies through the CLI."""

import json

import pytest

from support.lab import questions, read_rows, write_rows

PLUGIN = """
import contextlib, json, pathlib
from monte_core.api import Plugin, StackInfo, hookimpl

@hookimpl
def monte_serving_stacks():
    yield Plugin(name="script", summary="Replies from a script", load=f"{__name__}:Stack")

class Stack:
    def describe(self, host):
        return StackInfo(cohort={"version": 1})

    @contextlib.asynccontextmanager
    async def serve(self, model, host):
        script = json.loads((model / "script.json").read_text())

        async def chat(request):
            with pathlib.Path("requests.jsonl").open("a") as file:
                file.write(json.dumps(request) + "\\n")
            asked = request["messages"][-1]["content"]
            reply = next((line["reply"] for line in script if line["when"] in asked), "no idea")
            message = dict(reply) if isinstance(reply, dict) else {"content": reply}
            return {"choices": [{"finish_reason": message.pop("finish_reason", "stop"), "message": message}]}

        yield chat
"""


class Scripted:
    def __init__(self, monte, folder):
        self.monte, self.folder = monte, folder
        (folder / "model").mkdir()

    def score(self, file, script, *flags, init=()):
        """Add a file as the exam `exam`, and return the base model's reward for each line of the script."""
        self.monte.ok("env", "add", "--eval", file, "--as", "exam", *flags)
        for name in ("dev", "test"):
            self.monte.ok("env", "add", "--eval", write_rows(f"{name}.jsonl", questions(name, 1)), "--as", name)
        (self.folder / "model/script.json").write_text(json.dumps(script))
        exams = ["--dev", "dev", "--visible", "exam", "--test", "test", "--serving", "script"]
        self.monte.ok("experiment", "init", "x", "--model", self.folder / "model", *exams, *init)
        run = self.monte.json("eval", "x", "--yes")
        stored = min(
            (self.monte.root / "experiments/x/runs" / run["id"]).rglob("exam*.jsonl"), key=lambda path: len(str(path))
        )
        rewards = {line["id"]: line["reward"] for line in read_rows(stored)}
        asked = {task["messages"][-1]["content"]: task["id"] for task in self.tasks("exam")}
        return [next(rewards[asked[prompt]] for prompt in asked if line["when"] in prompt) for line in script]

    def tasks(self, name):
        return read_rows(self.monte.root / "environments" / name / "1/tasks.jsonl")

    @property
    def requests(self):
        return read_rows(self.folder / "requests.jsonl")


@pytest.fixture
def scripted(monte, install, tmp_path):
    install("monte_plugin_script", PLUGIN)
    return Scripted(monte, tmp_path)
