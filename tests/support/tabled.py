"""An experiment `x` whose models reply from a table, so that a test decides every answer."""

import json

import pytest

from support.lab import write_rows

PLUGIN = """
import asyncio, contextlib, json, shutil
import attrs
from monte_core.api import Plugin, StackInfo, TrainerInfo, hookimpl

@hookimpl
def monte_serving_stacks():
    yield Plugin(name="table", summary="Replies from a table", load=f"{__name__}:Stack")

@hookimpl
def monte_trainers():
    yield Plugin(name="table", summary="Learns a table", load=f"{__name__}:Trainer")

@attrs.frozen(kw_only=True)
class Stack:
    usage: dict | None = None
    delay: float = 0

    def describe(self, host):
        return StackInfo(cohort={"version": 1})

    @contextlib.asynccontextmanager
    async def serve(self, model, host):
        replies = json.loads((model / "replies.json").read_text())

        async def chat(request):
            await asyncio.sleep(self.delay)
            text = replies.get(request["messages"][-1]["content"], "no idea")
            if text == "FAIL" and not (model.parent / "mended").exists():
                raise RuntimeError("no reply")
            return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": self.usage}

        yield chat

class Trainer:
    info = TrainerInfo(uses_gpus=False)

    def resolve(self, recipe, source):
        return dict(recipe.settings)

    def train(self, job, host):
        shutil.copyfile(job.settings["table"], job.output / "replies.json")
        job.metrics.write_text(json.dumps({"step": job.end_step, "loss": 1}) + "\\n")
"""


class Tabled:
    """Dev and test hold the same rows under other prompts. A model is a list of replies, one for each row."""

    def __init__(self, monte, folder):
        self.monte, self.folder = monte, folder

    def add(self, rows, *grader):
        for exam in ("dev", "test"):
            tasks = [{"id": f"{exam}-{n}", "prompt": f"{exam} {n}", **row} for n, row in enumerate(rows)]
            self.monte.ok("env", "add", "--eval", write_rows(self.folder / "rows.jsonl", tasks), "--as", exam, *grader)
        examples = [{"prompt": f"train {n}", "answer": row["answer"]} for n, row in enumerate(rows)]
        self.monte.ok(
            "dataset", "add", "--from-file", write_rows(self.folder / "rows.jsonl", examples), "--as", "train"
        )
        return self

    def model(self, name, replies, others=()):
        (folder := self.folder / name).mkdir(exist_ok=True)
        table = {f"{exam} {n}": reply for exam in ("dev", "test") for n, reply in enumerate(replies)}
        (folder / "replies.json").write_text(json.dumps(table | dict(others)))
        return folder

    def init_args(self, replies, *flags, name="x", others=()):
        exams = ["--dev", "dev", "--test", "test", "--serving", "table"]
        return ["experiment", "init", name, "--model", self.model("base", replies, others), *exams, *flags]

    def begin(self, replies, *flags, name="x", others=()):
        """Init, and return the baseline."""
        self.monte.ok(*self.init_args(replies, *flags, name=name, others=others))
        return self.monte.json("eval", name, "--yes")

    def cycle(self, replies, *flags, name="x", others=()):
        """Train a model that gives these replies, and return its eval."""
        table = self.model("next", replies, others) / "replies.json"
        recipe = ["--recipe", "sft", "--source", "train", "--steps", 1, "--trainer", "table", "--set", f"table={table}"]
        checkpoint = self.monte.json("train", name, *recipe, "--from-base", "--yes")["checkpoint"]
        return self.monte.json("eval", name, "--checkpoint", checkpoint, "--yes", *flags)

    def claim(self, name="x"):
        return self.monte.json("eval", name, "--claim", "--yes")

    def promote(self, name="x"):
        return self.monte("promote", name, "--confirm", name, "--dest", self.folder / f"{name}-model")


@pytest.fixture
def tabled(monte, install, tmp_path):
    install("monte_plugin_table", PLUGIN)
    return Tabled(monte, tmp_path)
