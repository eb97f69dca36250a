"""`monte demo --task tickets` against the same loop as one plain script. About five minutes.

Targets: at most 0.9 times the script's time, under 6 GiB, with the same quality. It exits 1 if the promoted folder,
in plain transformers, does not give the answers that the claim recorded.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from measuring import MONTE, measure
from monte_plugin_local.demo import MODEL

HERE = Path(__file__).parent


def run(*argv, **variables):
    """The process's stdout, and what it cost."""
    cost = measure(*argv, **variables)
    return cost.output, {"wall s": cost.seconds, "CPU s": cost.cpu_seconds, "peak GiB": cost.megabytes * 1e6 / 2**30}


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def scores(status):
    runs = [one for one in status["runs"] if one["kind"] == "eval"]
    results = [result for one in runs for result in one["results"]]
    return {split: [one["score"] for one in results if split in one["exam"]] for split in ("dev", "test")}


def answers_that_differ(root, status):
    # Imported only now: a child's peak memory starts from its parent's.
    from plain_loop import answers, load

    [results] = (root / "experiments/demo/runs" / status["claim"]["run"] / "results").glob("demo-test*.jsonl")
    recorded = {line["id"]: line["text"] for line in lines(results)}
    tasks = lines(root / "environments/demo-test/1/tasks.jsonl")
    again = answers(*load(status["promoted"]), [task["messages"] for task in tasks])
    return sum(text != recorded[task["id"]] for task, text in zip(tasks, again, strict=True)), len(tasks)


def main(root):
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns=["*/*"])
    print(f"load average before: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    output, ours = run(MONTE, "demo", "--task", "tickets", "--json", MONTE_LOCAL=root)
    status = json.loads(output)
    output, theirs = run(sys.executable, str(HERE / "plain_loop.py"))

    print(f"\n{'':10}{'monte':>9}{'plain':>9}{'ratio':>7}")
    for name in ours:
        print(f"{name:10}{ours[name]:9.1f}{theirs[name]:9.1f}{ours[name] / theirs[name]:7.2f}")
    print(f"monte's scores: {scores(status)}\nplain scores:   {json.loads(output.splitlines()[-1])}")
    print(f"claim: {status['claim']['delta']}")
    differ, total = answers_that_differ(root, status)
    print(f"the promoted folder in plain transformers repeats {total - differ} of the claim's {total} answers")
    return bool(differ)


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
