"""A sweep of four learning rates on the demo's task and model, against training all four to the end. About 20 minutes.

Target: in at most half the grid's steps, it selects a rate that the full grid cannot tell from its best.
Chunks add up to an unbroken run, so the grid is the sweep with its stopped trials continued.
"""

import json
import os
import tempfile
from pathlib import Path

from measuring import MONTE, measure, verdict
from monte_plugin_local.demo import MODEL, _weather

RATES, CYCLES, STEPS = "1e-4,1e-3,3e-3,1", 3, 10


def main(root: Path) -> None:
    def monte(*args: object):
        return json.loads(measure(MONTE, *args, "--json", MONTE_LOCAL=root).output)

    def steps(status) -> int:
        return STEPS * sum(run["kind"] == "train" for run in status["runs"])

    [[quickstart]] = _weather("demo", MODEL, ["--no-general"]).values()
    monte(*quickstart)
    chunk = ["--recipe", "sft", "--trainer", "local", "--source", "demo-train", "--steps", STEPS, "--yes"]
    swept = monte("sweep", "demo", "--try", f"lr={RATES}", "--cycles", CYCLES, "--from-base", *chunk)
    trials, ends = swept["sweeps"][0]["trials"], {}
    for trial in (trial for trial in trials if trial["state"] != "failed"):
        left = CYCLES - trial["cycles"]
        status = monte("loop", "demo", "--cycles", left, "--parent", trial["checkpoint"], *chunk) if left else swept
        ends[trial["number"]] = max(status["cycles"], key=lambda cycle: (cycle["step"], cycle["run"]))
    for trial in trials:
        end, stood = ends.get(trial["number"], {}).get("score"), f"{trial['state']} at cycle {trial['cycles']}"
        print(f"{trial['settings']}: {stood} with dev {trial['score']}; at the end of the grid, {end}")
    [chosen] = (trial for trial in trials if trial["selected"])
    best = max(ends.values(), key=lambda cycle: cycle["score"])
    gap = monte("diff", f"demo/{ends[chosen['number']]['run']}", f"demo/{best['run']}")["exams"][0]["delta"]
    ahead = f"{gap['value']:+.3f} [{gap['low']:+.3f}, {gap['high']:+.3f}]"
    print(f"selected {chosen['settings']}; the grid's best is ahead by {ahead} ({verdict(not gap['improved'])})")
    grid = len(trials) * CYCLES * STEPS
    print(f"{steps(swept)} steps of the grid's {grid} (at most half: {verdict(2 * steps(swept) <= grid)})")


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
