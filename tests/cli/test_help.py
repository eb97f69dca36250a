"""Help, start-up and shell completion."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support.tools import CHECKOUT

HEAVY = {"scipy", "aiohttp", "fsspec", "paramiko", "torch", "pydantic"}
generator = runpy.run_path(str(CHECKOUT / "docs/generate_cli.py"))


def modules_after(monte, *args):
    program = (
        "import json, sys; from monte_core.cli import run; run(sys.argv[1:]); print(json.dumps(list(sys.modules)))"
    )
    env = {**os.environ, "MONTE_LOCAL": str(monte.root)}
    output = subprocess.run([sys.executable, "-c", program, *args], env=env, capture_output=True, text=True, check=True)
    return set(json.loads(output.stdout.splitlines()[-1]))


def test_help_and_status_load_nothing_heavy(lab, monte):
    lab.init("--repeats", 2).loop()
    assert not modules_after(monte, "--help") & HEAVY
    loaded = modules_after(monte, "status", "x")
    assert not loaded & HEAVY
    assert not [name for name in loaded if name.startswith("monte_plugin")]
    # Building the types would add a thirtieth to the time of either.
    assert "monte_core.views" not in loaded | modules_after(monte, "--help")


def test_every_command_has_an_example_and_json(monte):
    for name, command, context in generator["commands"]():
        shown = command.get_help(context)
        assert "Example: " in shown, name
        assert "--json" in shown or hasattr(command, "list_commands"), name


def test_the_cli_reference_is_current(monte):
    assert (CHECKOUT / "docs/cli.md").read_text() == generator["page"](), "run make docs"


@pytest.mark.parametrize(
    ("words", "offered"), [("monte ev", "eval"), ("monte status ", "x"), ("monte eval x --cl", "--claim")]
)
def test_shell_completion(lab, monte, words, offered):
    lab.init()
    asking = {"_MONTE_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    env = {**os.environ, "MONTE_LOCAL": str(monte.root), **asking}
    output = subprocess.run([Path(sys.executable).with_name("monte")], env=env, capture_output=True, text=True)
    assert output.stdout.split() == [offered]
