"""What DPO and GRPO do to dev, on the demo's model and tickets, with the local trainer's default settings.

SFT is the peer. Each method runs once, so the intervals cover the choice of tasks and not the luck of a training run.
"""

import csv
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from monte_plugin_local.demo import MODEL, QUEUES, TICKETS

SYSTEM = ["--system-file", TICKETS / "system.txt"]
GRADER = ["--grader", "label", "--grader-set", f"labels={QUEUES}"]


def monte(*args):
    return json.loads(subprocess.check_output([sys.executable, "-m", "monte_core", *map(str, args), "--json"]))


def write_pairs(path):
    """The rejected answer is another queue, drawn at random."""
    draw = random.Random(0)
    with (TICKETS / "train.csv").open(newline="", encoding="utf-8") as source, path.open("w") as pairs:
        for row in csv.DictReader(source):
            wrong = draw.choice([queue for queue in QUEUES.split(",") if queue != row["answer"]])
            print(json.dumps({"prompt": row["prompt"], "chosen": row["answer"], "rejected": wrong}), file=pairs)


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cycle(name, recipe, source, steps, *start):
    before = cpu_seconds()
    flags = ["--recipe", recipe, "--trainer", "local", "--source", source, "--steps", steps, *start]
    monte("loop", "methods", "--cycles", 1, *flags, "--yes")
    last = monte("status", "methods")["cycles"][-1]
    delta = last["delta"]
    interval = f"{delta['value']:+.3f} [{delta['low']:+.3f}, {delta['high']:+.3f}]"
    verdict = "improved" if delta["improved"] else "null"
    return last["checkpoint"], f"{name:22}{steps:6}  {interval:26}{verdict:10}{cpu_seconds() - before:6.0f}"


def main(folder):
    write_pairs(folder / "pairs.jsonl")
    monte("dataset", "add", "--from-file", TICKETS / "train.csv", "--as", "answers", *SYSTEM)
    monte("dataset", "add", "--from-file", folder / "pairs.jsonl", "--as", "pairs", *SYSTEM)
    monte("env", "add", "--training", TICKETS / "train.csv", "--as", "rewards", *SYSTEM, *GRADER)
    for split in ("dev", "test"):
        monte("env", "add", "--eval", TICKETS / f"{split}.csv", "--as", f"tickets-{split}", *SYSTEM, *GRADER)
    exams = ["--visible", "tickets-dev", "--sealed", "tickets-test"]
    monte("experiment", "init", "methods", "--model", MODEL, *exams, "--max-tokens", 4, "--serving", "local")
    [baseline] = (one["score"] for one in monte("eval", "methods", "--yes")["results"] if one["role"] == "visible")

    taught, sft = cycle("sft", "sft", "answers", 5, "--from-base")
    table = [
        sft,
        cycle("dpo", "dpo", "pairs", 15, "--from-base")[1],
        cycle("grpo", "grpo", "rewards", 15, "--from-base")[1],
        cycle("that sft, then grpo", "grpo", "rewards", 15, "--weights-from", taught)[1],
    ]
    print(f"\nthe base model scores {baseline:.3f} on dev")
    print(f"{'':22}{'steps':>6}  {'delta from the base':26}{'':10}{'CPU s':>6}", *table, sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(MONTE_LOCAL=scratch, MONTE_VAULT=f"{scratch}/vault", HF_HUB_DISABLE_TELEMETRY="1")
        main(Path(scratch))
