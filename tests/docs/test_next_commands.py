"""Every command that monte suggests along the tutorial's path can be pasted as it is."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support.sheets import save
from support.tools import CHECKOUT

ROWS = {f"day {n}": json.dumps({"when": f"day {n}"}) for n in range(160)}
# What a user may try too early, too late, or on a changed setup.
SLIPS = [
    "status weather",
    "eval weather --claim --dry-run",
    "eval weather --exam test --dry-run",
    "eval weather --serving table --serving-set version=2 --dry-run",
    "promote weather --confirm weather --dest early",
    "diff weather/eval@20",
    "loop weather --recipe sft --source weather-train --steps 1 --cycles 1 --from-base --dry-run",
]


@pytest.fixture
def tutorial(copier):
    """The tutorial's commands, for a base model that knows nothing and a trainer that teaches it every row."""
    Path("data").mkdir()
    Path("data/system.txt").write_text("Reply with JSON.")
    save(Path("data/weather.jsonl"), [{"prompt": prompt, "answer": answer} for prompt, answer in ROWS.items()])
    page = (CHECKOUT / "docs/tutorial.md").read_text().replace("\\\n", "")
    page = page.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(copier(ROWS)))
    return [shlex.split(line) for line in re.findall(r"^\$ monte (.*)", page, re.MULTILINE)]


def suggestion(result):
    """Return the command in a refusal, if it has one, or else the one `next` with which the output ends."""
    if result.exit:
        found = re.search(r" \(.*\bmonte (.*)\)$", result.stderr.splitlines()[-1])
        return found and found[1]
    assert result.stdout.count("next: ") == 1, result.stdout
    last = result.stdout.splitlines()[-1]
    assert last.startswith("next: monte "), result.stdout
    return last.removeprefix("next: monte ")


def paste(monte, command, flag):
    """Run a command, with a flag for one that would ask."""
    words = shlex.split(command)
    return monte.ok(*words, *[flag] * (words[0] in ("eval", "loop") and "--help" not in words))


def try_suggestions(monte, result, slips):
    """Run what a result and each slip suggest. A launch is only planned, which is where it would be refused."""
    results = [result]
    for slip in slips:
        if (slipped := monte(*slip.split())).exit or "--dry-run" not in slip:
            results.append(slipped)
        else:
            assert suggestion(slipped) == slip.removesuffix(" --dry-run")
    commands = dict.fromkeys(filter(None, map(suggestion, results)))
    for command in commands:
        paste(monte, command, "--dry-run")
    return list(commands)


def test_nothing_that_the_tutorial_suggests_is_refused(monte, tutorial):
    tried = [
        try_suggestions(monte, monte.ok(*words), SLIPS if words[0] in ("quickstart", "eval", "loop") else [])
        for words in tutorial
    ]
    assert [one[0].split()[0] for one in tried] == ["loop", "loop", "eval", "eval", "promote", "verify", "ask"]
    loops = {command for one in tried[:2] for command in one if command.startswith("loop")}
    assert loops == {"loop weather --recipe sft --source weather-train --steps 4 --cycles 3 --from-base"}
    assert ["--rebaseline" in " ".join(one) for one in tried[1:5]] == [True, True, False, False]


def test_a_model_that_learns_nothing_ends_in_a_null_that_says_so(monte, tutorial, copier):
    copier({})
    monte.ok(*tutorial[0], "--no-general", "--no-fair")
    looped = monte.ok(*tutorial[2], "--cycles", 1)
    assert "selected, no clear gain" in looped.stdout
    paste(monte, suggestion(looped), "--dry-run")
    claim = monte.ok("eval", "weather", "--claim", "--yes")
    assert "verdict: honest null: the test does not show that training helped" in claim.stdout
    assert not re.search("succeeded|ticket|visible|cohort|[0-9A-Z]{26}", claim.output)
    assert try_suggestions(monte, claim, [shlex.join(tutorial[-2])]) == ["report weather", "status weather"]
