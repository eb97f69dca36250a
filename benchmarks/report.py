"""The report of 100 checkpoints on 10,000 tasks: its size, and the time to write, open and search it.

Targets: under 10 MB, and it opens promptly. The experiment is a real loop on the mock stacks, so setting it up takes
minutes; `python benchmarks/report.py 20` runs fewer checkpoints. The peer for writing parses each per-task
file once, and the peer for opening is the same flipped tasks as a plain HTML table.
"""

import html
import json
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from measuring import MONTE, measure, verdict

TASKS = 10_000
WORDS = [f"word{number}" for number in range(5000)]
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


def monte(folder, *args):
    """Return the command's JSON and its CPU seconds."""
    cost = measure(MONTE, *args, "--json", MONTE_LOCAL=folder / "root")
    return json.loads(cost.output), cost.cpu_seconds


def set_up(folder, checkpoints):
    """Prompts have about 550 characters, and a learner that ends near 1 flips most tasks."""
    generator = random.Random(0)
    for name, count in (("dev", TASKS), ("test", TASKS), ("train", 100)):
        rows = ({"prompt": " ".join(generator.choices(WORDS, k=60)), "answer": f"label{n % 20}"} for n in range(count))
        (path := folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        monte(
            folder,
            *(("dataset", "add", "--from-file") if name == "train" else ("env", "add", "--eval")),
            path,
            "--as",
            name,
        )
    monte(folder, "experiment", "init", "big", "--model", "none", "--dev", "dev", "--test", "test", "--serving", "mock")
    recipe = ("--recipe", "sft", "--source", "train", "--trainer", "mock", "--set", f"gain={0.03 / checkpoints}")
    monte(folder, "loop", "big", "--cycles", checkpoints, "--steps", 100, *recipe, "--from-base", "--yes")
    monte(folder, "eval", "big", "--claim", "--yes")


def parse_results(folder):
    began = time.process_time()
    for path in folder.glob("root/experiments/big/runs/*/results/*.jsonl"):
        sum(json.loads(line)["reward"] for line in path.read_text().splitlines())
    return time.process_time() - began


def write_plain_table(folder, path, runs):
    diffs = [monte(folder, "diff", f"big/{run}")[0] for run in runs]
    flips = [flip for diff in diffs for flip in diff["won"] + diff["lost"]]
    cells = ([flip["prompt"], flip["before"]["text"], flip["after"]["text"]] for flip in flips)
    path.write_text("<table>" + "".join("<tr><td>" + "<td>".join(map(html.escape, row)) for row in cells))
    return len(flips)


def seconds_to_open(page, path):
    began = time.perf_counter()
    page.goto(path.as_uri(), timeout=300_000)
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    return time.perf_counter() - began


def main(folder, checkpoints):
    set_up(folder, checkpoints)
    report, plain = folder / "report.html", folder / "plain.html"
    status = monte(folder, "status", "big")[0]
    written, writing = monte(folder, "report", "big", "--out", report)
    selected = next(cycle["run"] for cycle in status["cycles"] if cycle["checkpoint"] == status["selected"])
    flips, parsing = write_plain_table(folder, plain, (selected, "claim")), parse_results(folder)
    with sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*OFFLINE, "--disable-gpu"]
        ).new_page()
        # The first page pays for starting the browser.
        (folder / "first.html").write_text("<p>first")
        seconds_to_open(page, folder / "first.html")
        opening = seconds_to_open(page, report)
        began = time.perf_counter()
        page.fill("#search", "word4242")
        found, searching = page.inner_text("#found"), time.perf_counter() - began
        peer = seconds_to_open(page, plain)
    size = written["bytes"] / 1e6
    print(f"{checkpoints} checkpoints, {TASKS:,} tasks an exam, {flips:,} flipped; load {os.getloadavg()[0]:.1f}")
    print(
        f"size    {size:.1f} MB, {written['bytes'] / plain.stat().st_size:.2f}x the plain table: {verdict(size < 10)}"
    )
    print(f"write   {writing:.1f} CPU s, {writing / parsing:.2f}x parsing the per-task files")
    print(f"open    {opening:.2f} s, {opening / peer:.2f}x the plain table")
    print(f"search  {searching:.2f} s ({found})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100)
