"""The tutorial's commands, as the page gives them."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from support.sheets import save
from support.tools import CHECKOUT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.heavy
@pytest.mark.parametrize("size", ["tiny", pytest.param("real", marks=pytest.mark.optin)])
def test_the_tutorial_ends_with_a_promoted_model(request, monte, tmp_path, size):
    page = (CHECKOUT / "docs/tutorial.md").read_text().replace("\\\n", "")
    page = page.replace(MODEL, str(request.getfixturevalue("tiny" if size == "tiny" else "smollm2")))
    if size == "tiny":
        page = page.replace("--from-base", "--from-base --set lora_rank=0 --set lr=0.01")
    copy, *commands = map(shlex.split, re.findall(r"^\$ (.*)", page, re.MULTILINE))
    data = Path(shutil.copytree(CHECKOUT / copy[-2], copy[-1]))
    if size == "tiny":
        # All that a random model can learn in twenty steps.
        save(data / "weather.jsonl", [{"prompt": f"day {n}", "answer": "yes" if n % 4 else "no"} for n in range(300)])
    for command in commands:
        monte.ok(*command[1:])

    assert [command[1] for command in commands] == ["quickstart", "eval", "loop", "diff", "eval", "promote", "verify"]
    assert monte.json("status", "weather")["claim"]["verdict"] == "improved"
    assert (tmp_path / "weather-parser/model.safetensors").is_file()
    assert (tmp_path / "weather-parser/system.txt").read_text().strip() == (data / "system.txt").read_text().strip()


@pytest.mark.heavy
def test_a_new_process_plans_on_the_hub_model_and_counts_rows_cut_off(monte, tmp_path, tiny_on_the_hub):
    save(tmp_path / "all.csv", [{"prompt": f"ticket {n} " * 30, "answer": "yes"} for n in range(20)])
    monte.ok("quickstart", "all.csv", "--name", "t", "--model", tiny_on_the_hub, "--dev", 5, "--test", 5)
    rows = [{"prompt": "long " * 300 * (n < 3) + f"row {n}", "answer": "yes"} for n in range(10)]
    monte.ok("dataset", "add", "--from-file", save(tmp_path / "rows.csv", rows), "--as", "rows")
    loop = ["loop", "t", "--recipe", "sft", "--source", "rows", "--steps", 1, "--cycles", 1, "--from-base"]
    process = monte.start(*loop, "--set", "max_length=100", "--dry-run")
    output = "".join(process.communicate())
    assert process.returncode == 0, output
    assert re.search(r"\b3 of 10\b|nothing to learn\D*3\b", output), output
