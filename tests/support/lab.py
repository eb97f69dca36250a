"""An experiment called `x` on made-up tasks, with the mock stacks or with a user's own."""

import json
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil


def questions(name, count):
    """Made-up rows with one of four labels each."""
    return [{"id": f"{name}-{n}", "prompt": f"{name} question {n}", "answer": f"label-{n % 4}"} for n in range(count)]


def write_rows(path, rows):
    """Write a JSON Lines file, and return its path."""
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    """Read a JSON Lines file."""
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def wait_for(condition, seconds=180):
    """Poll until the condition gives a true value, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class Lab:
    """`dev`, `test` and `train` are added at once. With `own`, the stacks are those of own_stack.py."""

    def __init__(self, monte, folder, *, own=False, tasks=40, grader=(), copy_of=None):
        """`copy_of` names a data root that already holds the sources, to copy in place of adding them."""
        self.monte, self.folder = monte, folder
        self.model = folder / "base model"
        self.model.mkdir()
        (self.model / "skill.txt").write_text("2")
        self.order()
        if copy_of:
            shutil.copytree(copy_of, monte.root, ignore=shutil.ignore_patterns("index.sqlite*"))
            for rows in ("dev.jsonl", "test.jsonl", "train.jsonl"):
                shutil.copy(copy_of.with_name(rows), folder)
        else:
            for name in ("dev", "test"):
                self.add(name, tasks, *grader)
            rows = write_rows(folder / "train.jsonl", questions("train", 50))
            monte.ok("dataset", "add", "--from-file", rows, "--as", "train")
        self.serving, self.trainer = ["--serving", "mock"], ["--trainer", "mock"]
        if own:
            program = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("own_stack.py"))])
            control = shlex.quote(str(folder / "orders.json"))
            self.serving = [
                "--serving",
                "command",
                "--serving-set",
                f"command={program} serve {control} {{model}} {{port}}",
            ]
            self.trainer = ["--trainer", "command", "--set", f"command={program} train {control} {{job}}"]

    def add(self, name, tasks, *flags, kind="--eval"):
        return self.monte.json(
            "env", "add", kind, write_rows(self.folder / f"{name}.jsonl", questions(name, tasks)), "--as", name, *flags
        )

    def init_args(self, *flags, name="x"):
        return [
            "experiment",
            "init",
            name,
            "--model",
            self.model,
            "--dev",
            "dev",
            "--test",
            "test",
            *self.serving,
            *flags,
        ]

    def init(self, *flags, name="x"):
        self.monte.ok(*self.init_args(*flags, name=name))
        return self

    def eval(self, *flags, name="x"):
        return self.monte.json("eval", name, "--yes", *flags)

    def train_args(self, *flags, name="x", command="train"):
        """From the base model on `train`, unless the flags say otherwise."""
        start = [] if {"--parent", "--weights-from"} & set(flags) else ["--from-base"]
        return [
            command,
            name,
            "--yes",
            "--recipe",
            "sft",
            *([] if "--source" in flags else ["--source", "train"]),
            "--steps",
            10,
            *self.trainer,
            *start,
            *flags,
        ]

    def train(self, *flags, name="x"):
        """Returns the checkpoint."""
        return self.monte.json(*self.train_args(*flags, name=name))["checkpoint"]

    def loop(self, cycles=1, *flags, name="x"):
        return self.monte.json(*self.train_args("--cycles", cycles, *flags, name=name, command="loop"))

    def start_held_claim(self):
        """Start a claim that has its ticket and all answers but one, and that `order()` lets finish."""
        self.order(fault="hold", on="test question 39")
        process = self.monte.start("eval", "x", "--claim", "--yes")
        run = wait_for(lambda: [run for run in self.status()["runs"] if run["status"] == "running"])[0]["id"]
        sheet = self.run_folder(run) / "results/test.jsonl"
        wait_for(lambda: sheet.exists() and sheet.read_text().count("\n") == 39)
        return process, run

    def status(self, name="x"):
        return self.monte.json("status", name)

    def run_folder(self, run, name="x"):
        return self.monte.root / "experiments" / name / "runs" / run.partition("/")[0]

    def order(self, **orders):
        """Tell the user's own stacks how to misbehave."""
        (self.folder / "orders.tmp").write_text(json.dumps(orders))
        (self.folder / "orders.tmp").replace(self.folder / "orders.json")

    def noted(self, name):
        """What those stacks saw: `requests`, `jobs`, `rewards` or `pids`."""
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def asked(self):
        """The prompts sent since the last call."""
        prompts = [request["messages"][-1]["content"] for request in self.noted("requests")]
        (self.folder / "requests.jsonl").unlink(missing_ok=True)
        return prompts

    def survivors(self):
        alive = [process for process in psutil.process_iter(["status"]) if process.pid in self.noted("pids")]
        return [process.pid for process in alive if process.info["status"] != psutil.STATUS_ZOMBIE]

    def kill_survivors(self):
        """End the stacks' processes as a reboot would."""
        for pid in self.survivors():
            os.killpg(os.getpgid(pid), signal.SIGKILL)
        wait_for(lambda: not self.survivors())
