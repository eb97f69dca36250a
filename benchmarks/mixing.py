"""How much of the demo's forgetting a share of ordinary chat rows prevents. About 20 minutes.

The chat rows are the base model's own replies to everyday requests, none of which asks for a fact of the general exam.
All branches see about as many of the task's rows. Target: mixing wins back most of the general exam's loss.
"""

import json
import os
import tempfile
from pathlib import Path

from measuring import MONTE, measure, verdict
from monte_plugin_local.demo import MODEL, _weather

REQUESTS = (
    "In one sentence, what is {}?",
    "Give me one short tip about {}.",
    "Write one cheerful sentence about {}.",
    "Briefly, why do people like {}?",
)
TOPICS = (
    "gardening,baking,chess,camping,knitting,jogging,photography,yoga,cycling,fishing,painting,dancing,singing,hiking,"
    "pottery,swimming,reading,sailing,skiing,cooking,meditation,birdwatching,volunteering,recycling,budgeting,"
    "woodworking,surfing,journaling,juggling,travelling"
)
STEPS, SHARES = 20, (0.25, 0.5)


def main(folder: Path) -> None:
    def monte(*args: object):
        return json.loads(measure(MONTE, *args, "--json", MONTE_LOCAL=folder / "root").output)

    def branch(steps: int, *flags: object) -> float:
        recipe = ["--recipe", "sft", "--trainer", "local", "--source", "demo-train", "--from-base", "--yes"]
        status = monte("loop", "demo", "--cycles", 1, "--steps", steps, *recipe, *flags)
        dev, general = monte("show", f"demo/{status['launched'][-1]}")["results"]
        for result in (dev, general):
            delta = "{value:+.3f} [{low:+.3f}, {high:+.3f}]".format(**result["delta"])
            print(f"{steps} steps {' '.join(map(str, flags))}: {result['exam']} {result['score']:.3f}, {delta}")
        return general["delta"]["value"]

    [[quickstart]] = _weather("demo", MODEL, []).values()
    monte(*quickstart)
    prompts = [{"prompt": request.format(topic)} for topic in TOPICS.split(",") for request in REQUESTS]
    (file := folder / "requests.jsonl").write_text("".join(json.dumps(row) + "\n" for row in prompts))
    teacher = ["--teacher", MODEL, "--serving", "local", "--max-tokens", 96]
    made = monte("dataset", "generate", "--from", file, *teacher, "--as", "chat")["dataset"]
    print(f"{made['rows']} chat rows from {len(prompts)} requests")
    alone = branch(STEPS)
    for share in SHARES:
        won = 1 - branch(round(STEPS / (1 - share)), "--source", "chat", "--mix", f"chat={share}") / alone
        print(f"a share of {share:.0%} wins back {won:.0%} of the loss (more than half: {verdict(won > 0.5)})")


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
