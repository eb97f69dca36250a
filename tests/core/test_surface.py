"""Help, start-up, settings and the docs that are checked against the code."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_core.api import Task, split_thinking
from monte_core.catalog.keys import prompt_key
from monte_core.catalog.overlap import clusters
from support.tools import CHECKOUT

HEAVY = {"scipy", "aiohttp", "fsspec", "paramiko", "torch", "pydantic"}
generator = runpy.run_path(str(CHECKOUT / "docs/generate_cli.py"))


def modules_after(monte, *args):
    program = (
        "import json, sys; from monte_core.cli import run; run(sys.argv[1:]); print(json.dumps(list(sys.modules)))"
    )
    env = {**os.environ, "MONTE_LOCAL": str(monte.root)}
    output = subprocess.run([sys.executable, "-c", program, *args], env=env, capture_output=True, text=True, check=True)
    return {name.partition(".")[0] for name in json.loads(output.stdout.splitlines()[-1])}


def test_help_and_status_load_nothing_heavy(lab, monte):
    lab.init("--repeats", 2).loop()
    assert not modules_after(monte, "--help") & HEAVY
    loaded = modules_after(monte, "status", "x")
    assert not loaded & HEAVY
    assert not [name for name in loaded if name.startswith("monte_plugin")]


def test_every_command_has_an_example_and_json(monte):
    for name, command, context in generator["commands"]():
        shown = command.get_help(context)
        assert "Example: " in shown, name
        assert "--json" in shown or hasattr(command, "list_commands"), name


def test_the_cli_reference_is_current(monte):
    assert (CHECKOUT / "docs/cli.md").read_text() == generator["page"](), "run make docs"


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_python_example_runs(monte, capsys):
    exec(re.search(r"(?s)```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text())[1], {})
    assert capsys.readouterr().out.splitlines()[1] == "improved"


@pytest.mark.parametrize(
    ("words", "offered"), [("monte ev", "eval"), ("monte status ", "x"), ("monte eval x --cl", "--claim")]
)
def test_shell_completion(lab, monte, words, offered):
    lab.init()
    asking = {"_MONTE_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    env = {**os.environ, "MONTE_LOCAL": str(monte.root), **asking}
    output = subprocess.run([Path(sys.executable).with_name("monte")], env=env, capture_output=True, text=True)
    assert output.stdout.split() == [offered]


def test_settings_come_from_the_environment_then_the_file(monte, monkeypatch):
    assert monte.ok("--version").stdout.startswith("monte 0.")
    assert monte.json("config", "set", "request_timeout", "7")["request_timeout"] == 7
    assert "request_timeout" in monte.refusal("config", "set", "request_timout", "7")["fix"]
    assert monte.refusal("config", "set", "request_timeout", "soon")["exit"] == 3
    assert "password" in monte.refusal("config", "set", "vault", "s3://me:hunter2@bucket")["cause"]
    monkeypatch.setenv("MONTE_REQUEST_TIMEOUT", "9")
    settings = monte.json("config")
    assert (settings["request_timeout"], settings["origins"]["request_timeout"]) == (9, "environment")


def test_doctor_gives_a_fix_for_what_does_not_work(monte, monkeypatch):
    monkeypatch.setenv("MONTE_VAULT", "nowhere://bucket")
    report = monte.json("doctor")
    assert [check["name"] for check in report["checks"] if not check["ok"]] == ["vault"]
    assert all(plugin["ready"] != bool(plugin["reason"]) for plugin in report["plugins"])
    assert {"kind": "serving", "name": "mock", "distribution": "monte", "ready": True}.items() <= next(
        plugin for plugin in monte.json("plugins") if plugin["name"] == "mock"
    ).items()


@given(st.text(), st.text().filter(lambda text: "think>" not in text))
def test_thinking_never_reaches_the_answer(thinking, answer):
    for reply in (f"<think>{thinking}</think>\n{answer}", f"{thinking}</think>{answer}"):
        assert split_thinking(reply)[1] == answer.lstrip()
    assert split_thinking(answer) == ("", answer)
    assert split_thinking(f"<think>{answer}")[1] == ""


@given(st.lists(st.text("abcéÉß中", min_size=1), min_size=1))
def test_a_prompt_key_ignores_case_spacing_and_unicode_form(words):
    import unicodedata

    def key(text):
        return prompt_key([{"role": "system", "content": text}, {"role": "user", "content": text}])

    assert key(" ".join(words)) == key(unicodedata.normalize("NFD", "\n\u00a0 ".join(words).upper()) + "\u200b ")
    assert key(" ".join(words)) != key(" ".join(words) + "d")


@given(st.lists(st.tuples(st.integers(0, 12), st.none() | st.sampled_from("abcd")), min_size=1, max_size=12))
def test_clusters_are_the_connected_groups(rows):
    tasks = [
        Task(id=str(n), messages=[{"role": "user", "content": str(prompt)}], cluster=name)
        for n, (prompt, name) in enumerate(rows)
    ]
    groups = [{n} for n in range(len(rows))]
    for _ in rows:
        groups = [
            {
                m
                for m, other in enumerate(rows)
                for n in group
                if other[0] == rows[n][0] or (other[1] and other[1] == rows[n][1])
            }
            for group in groups
        ]
    assert clusters(tasks) == [str(min(group)) if len(group) > 1 else None for group in groups]
