"""Add 100,000 and 1,000,000 rows, and check each for overlap with 10,000 exam tasks.

Targets: under 500 MB, and at most 12 times as long for ten times the rows. The peer reads the same CSV, writes it as
JSON lines and looks each prompt up in a set.
"""

import csv
import json
import os
import random
import tempfile
import time
from pathlib import Path

from measuring import MONTE, measure

WORDS = [f"word{number}" for number in range(5000)]
EXAM_TASKS, PLANTED = 10_000, 25


def write_rows(path: Path, count: int, seed: int, planted: list[str]) -> list[str]:
    """The planted prompts come last, in another case. Returns the first 10,000 prompts."""
    generator, first = random.Random(seed), []
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["prompt", "answer"])
        for number in range(count - len(planted)):
            prompt = " ".join(generator.choices(WORDS, k=16))
            writer.writerow([prompt, f"label{number % 77}"])
            if number < EXAM_TASKS:
                first.append(prompt)
        writer.writerows([prompt.upper(), "label0"] for prompt in planted)
    return first


def monte(folder: Path, *args: object, code: int = 0) -> tuple[str, float, float]:
    """Return the command's output, CPU seconds and peak megabytes."""
    cost = measure(MONTE, *args, "--json", code=code, MONTE_LOCAL=folder / "root")
    return cost.output, cost.cpu_seconds, cost.megabytes


def peer(path: Path, exam: set[str]) -> float:
    began, found = time.process_time(), 0
    with path.open(newline="") as file, path.with_suffix(".peer").open("w") as out:
        for row in csv.DictReader(file):
            out.write(json.dumps(row) + "\n")
            found += " ".join(row["prompt"].lower().split()) in exam
    assert found == PLANTED
    return time.process_time() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, exam = Path(temporary), []
        for seed, name in enumerate(("dev", "test")):
            exam += write_rows(folder / f"{name}.csv", EXAM_TASKS // 2, seed, [])
            monte(folder, "env", "add", "--eval", folder / f"{name}.csv", "--as", name)
        exams = ["--dev", "dev", "--test", "test"]
        monte(folder, "experiment", "init", "x", "--model", "none", *exams, "--serving", "mock")
        train = ["train", "x", "--recipe", "sft", "--trainer", "mock", "--steps", 1, "--from-base", "--dry-run"]
        totals = []
        for count in (100_000, 1_000_000):
            path = folder / "rows.csv"
            write_rows(path, count, count, exam[:PLANTED])
            added, add_seconds, add_peak = monte(folder, "dataset", "add", "--from-file", path, "--as", "rows")
            refused, check_seconds, check_peak = monte(folder, *train, "--source", "rows", "--smoke", code=3)
            assert json.loads(added)["rows"] == count, added
            assert str(count - PLANTED + 1) in json.loads(refused)["error"]["cause"], refused
            totals.append(add_seconds + check_seconds)
            print(
                f"{count:>9,} rows: add {add_seconds:.1f} CPU s, {add_peak:.0f} MB; "
                f"overlap {check_seconds:.1f} CPU s, {check_peak:.0f} MB; "
                f"{totals[-1] / peer(path, set(exam)):.1f} times the peer"
            )
        print(f"ten times the rows took {totals[1] / totals[0]:.1f} times as long; load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
