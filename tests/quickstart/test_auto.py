"""`quickstart --auto`, and what a script and a terminal get without it."""

import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from monte_core import Workspace
from support.lab import questions, write_rows
from support.sheets import save

START = ["--name", "q", "--model", "some/model", "--serving", "mock"]
LABELS = ["refund", "card lost", "pin"]


def table(answer, columns=("prompt", "answer"), count=60, **more):
    rows = [{columns[0]: f"please see to case {n}", columns[1]: answer(n)} for n in range(count)]
    return save(Path("all.csv"), [row | {name: cell(n) for name, cell in more.items()} for n, row in enumerate(rows)])


def label(n):
    return LABELS[n % 3]


def chosen(monte, file, *flags):
    started = monte.json("quickstart", file, *START, "--auto", "--no-fair", *flags)
    return {choice["flag"]: choice["value"] for choice in started["choices"]}, started


@pytest.mark.parametrize(
    ("answer", "grader", "tokens"),
    [
        (label, "label", 64),
        (lambda n: "YN"[n % 2], "label", 64),
        (lambda n: str(n % 5), "label", 64),
        (lambda n: "ABCD"[n % 4], "choice", 128),
        (lambda n: json.dumps({"kind": n % 2}), "json", 128),
        (lambda n: json.dumps({"text": "long " * 90, "n": n}), "json", 512),
        (lambda n: f"{n * 1234.5:,}", "number", 512),
        (lambda n: str(n % 20), "number", 512),
        (lambda n: f"Add 1 and {n}.\n#### {n + 1}", "number", 512),
        (lambda n: f"0{n:04}", "exact", 128),
        (lambda n: f"town {n}", "exact", 128),
    ],
)
def test_the_answers_settle_the_grader_and_the_limit(monte, answer, grader, tokens):
    choices, started = chosen(monte, table(answer))
    assert choices == {"--grader": grader, "--max-tokens": str(tokens)}
    assert (started["exams"][0]["grader"], started["sampling"]["max_tokens"]) == (grader, tokens)


@pytest.mark.parametrize("answer", [label, lambda n: str(n * 7), lambda n: json.dumps({"n": n})])
@pytest.mark.parametrize("answer_first", [False, True])
def test_two_columns_of_any_name(monte, answer, answer_first):
    rows = [
        {
            "Nr": n + (1000 if answer_first else 1),
            "Kunden Text": f"please see to case {n}",
            "Team": answer(n),
            "ticket_id": f"t{n}",
        }
        for n in range(60)
    ]
    file = save(Path("all.csv"), [dict(reversed(row.items())) if answer_first else row for row in rows])
    printed = monte.ok("quickstart", file, *START, "--auto").stdout
    assert "--prompt-column kunden_text " in printed.partition("$")[0]
    assert "--answer-column team " in printed.partition("$")[0]


@pytest.mark.parametrize(
    ("make", "cause", "fix"),
    [
        (lambda: table(lambda n: f"bitte Fall {n}", ("en", "de")), "en, de", "--prompt-column and --answer-column"),
        (lambda: table(label, ("text", "team"), mood=lambda n: "ab"[n % 2]), "team, mood", "--answer-column"),
        (lambda: table(label, ("title", "label"), note=lambda n: f"n {n}"), "title, note", "--prompt-column"),
        (
            lambda: table(lambda n: f'{{"n": {n}' + "}" * bool(n)),
            "59 of the 60 answers are JSON",
            "--grader json or --grader exact",
        ),
        (lambda: table(lambda n: n or "none"), "numbers, but not 'none'", "--grader number or --grader exact"),
        (lambda: save(Path("all.csv"), [{"prompt": f"say {n}"} for n in range(9)]), "no column", "--answer-column"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_candidates(monte, make, cause, fix):
    error = monte.refusal("quickstart", make(), *START, "--auto")
    assert (error["code"], cause in error["cause"], fix in error["fix"]) == ("E_REFUSAL", True, True), error
    assert monte.json("env", "list") == []


def test_a_flag_is_never_overruled(monte):
    choices, started = chosen(monte, table(label), "--grader", "contains", "--sampling", "max_tokens=7")
    assert (choices, started["exams"][0]["grader"], started["sampling"]["max_tokens"]) == ({}, "contains", 7)


@pytest.mark.parametrize(("flags", "tokens"), [([], "2112"), (["--sampling", "enable_thinking=false"], "64")])
def test_a_model_that_thinks_gets_room_to(monte, flags, tokens):
    Path("model").mkdir()
    Path("model/chat_template.jinja").write_text("{{ messages }}<think>")
    started = monte.json("quickstart", table(label), "--name", "q", "--model", "model", "--auto", "--no-fair", *flags)
    assert started["choices"][-1]["value"] == tokens


def test_a_script_keeps_the_defaults_and_is_told(monte):
    result = monte.ok("quickstart", table(label), *START, "--json")
    started = json.loads(result.stdout)
    assert (started["exams"][0]["grader"], started["sampling"]["max_tokens"]) == ("exact", 512)
    assert "--auto would choose otherwise: --grader label, since" in result.stderr
    assert "--max-tokens 64" in result.stderr
    assert [rival["name"] for rival in started["rivals"]][:3] == ["commonest", "nearest", "classifier"]


@pytest.mark.heavy
@pytest.mark.parametrize("reply", ["y", "n"])
def test_a_terminal_is_asked_once(monte, reply):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "monte_core", "quickstart", table(label, ("words", "team")), *START, "--no-fair"]
    os.write(ours, f"{reply}\n".encode())
    env = {**os.environ, "MONTE_LOCAL": str(monte.root)}
    done = subprocess.run(
        argv, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL, env=env, timeout=120, check=False
    )
    os.close(theirs)
    shown = os.read(ours, 65536).decode()
    os.close(ours)

    assert shown.count("[y/N]") == 1
    assert all(flag in shown for flag in ("--prompt-column words", "--answer-column team", "--grader label"))
    assert done.returncode == (0 if reply == "y" else 7)
    assert [one["exams"][0]["grader"] for one in monte.json("experiment", "list")] == ["label"] * (reply == "y")


def test_a_rivals_options_from_python_need_not_be_text(monte):
    rivals = {"live": {"url": "http://127.0.0.1:9/v1", "model": "m", "max_tokens": 99, "extra": {"a": 1, "b": True}}}
    small = {"serving": "mock", "fair": False, "general": False}
    started = Workspace(monte.root).quickstart(table(label), name="q", model="some/model", rivals=rivals, **small)
    rival = 'live:url=http://127.0.0.1:9/v1,model=m,max_tokens=99,extra={"a": 1, "b": true}'
    assert rival in shlex.split(started["steps"][-1]["command"])


def test_rivals_and_guards_reach_the_experiment_and_its_printed_command(monte):
    monte.ok("env", "add", "--eval", write_rows("general.jsonl", questions("general", 40)), "--as", "general")
    Path("prompt.txt").write_text("Think.")
    flags = ["--rival", "p:system=prompt.txt", "--must-beat", "p", "--must-beat", "fair", "--guard", "general:0.5"]
    started = monte.json("quickstart", table(label), *START, "--auto", *flags)
    again = monte.json(*shlex.split(started["steps"][-1]["command"].replace("init q", "init r"))[1:])
    for made in (started, again):
        assert made["must_beat"] == ["p", "commonest", "nearest", "classifier", "few-shot", "constrained"]
        assert (made["exams"], made["rivals"]) == (started["exams"], started["rivals"])

    status = monte.json(*shlex.split(started["next"])[1:], "--yes")
    assert [cycle["step"] for cycle in status["cycles"]] == [4, 8, 12]
    assert next(one for one in status["baseline"] if one["role"] == "guard")["rival_scores"].keys() == {"p"}
