"""The whole loop on a Gym environment, with the demo's model and tickets. It takes minutes on a CPU."""

import csv
from pathlib import Path

import pytest

from support.gym import write
from support.tools import CHECKOUT

TICKETS = CHECKOUT / "plugins/monte_plugin_local/banking77"
QUEUES = ("delivery", "pin", "refund", "exchange", "close", "cancel", "identity", "duplicate")


@pytest.mark.optin
@pytest.mark.timeout(3600)
def test_grpo_from_baseline_to_promotion(gym, tmp_path, smollm2):
    gym.ok("env", "create", "tickets")
    server = Path("monte-gym/resources_servers/tickets")
    code = (server / "app.py").read_text()
    code = code.replace(
        'r"-?\\d+(?:\\.\\d+)?", body.response.output_text', f"{'|'.join(QUEUES)!r}, body.response.output_text.lower()"
    )
    write(server / "app.py", code.replace("numbers[-1:]", "numbers"))
    system = {"role": "system", "content": (TICKETS / "system.txt").read_text()}
    for split in ("train", "dev", "test"):
        with (TICKETS / f"{split}.csv").open(newline="", encoding="utf-8") as file:
            prompts = [
                ([system, {"role": "user", "content": row["prompt"]}], row["answer"]) for row in csv.DictReader(file)
            ]
        rows = [{"responses_create_params": {"input": turns}, "expected_answer": queue} for turns, queue in prompts]
        write(server / f"data/{split}.jsonl", rows)
    gym.ok("env", "add", "--eval", "tickets", "--as", "tickets-dev")
    gym.ok("env", "add", "--eval", "tickets/test", "--as", "tickets-test")
    gym.ok("env", "add", "--training", "tickets", "--as", "tickets-train")
    exams = ["--visible", "tickets-dev", "--sealed", "tickets-test", "--max-tokens", 4, "--serving", "local"]
    gym.ok("experiment", "init", "e", "--model", smollm2, *exams)

    recipe = ["--recipe", "grpo", "--trainer", "local", "--source", "tickets-train", "--set", "lr=1e-3"]
    print(gym.ok("loop", "e", "--cycles", 1, "--steps", 12, *recipe, "--from-base", "--yes").output)
    print(gym.ok("eval", "e", "--claim", "--yes").output)

    assert gym.json("status", "e")["claim"]["verdict"] == "improved"
    gym.ok("promote", "e", "--confirm", "e", "--dest", tmp_path / "promoted")
    gym.ok("verify", tmp_path / "promoted")
