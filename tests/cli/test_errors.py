"""Usage errors, broken pipes and unexpected exceptions."""

import json

import pytest

from monte_core.cli._text import with_short_ids


@pytest.mark.parametrize(
    "args",
    [
        "eval x --nonsense",
        "eval",
        "evl x",
        "train x --source train --steps 1",
        "train x --recipe sft --steps 1",
        "train x --recipe sft --source train --steps 0",
        "train x --recipe sft --source train --steps 1 --set novalue",
        "experiment init x --model m --dev a --test b --guard c",
        "env add --as a",
    ],
)
def test_usage_is_one_line_and_leaves_nothing(monte, args):
    result = monte(*args.split(), "--json")
    assert (result.exit, len(result.stderr.splitlines()), json.loads(result.stdout)["error"]["exit"]) == (2, 1, 2)
    assert not monte.root.exists()


def test_a_broken_pipe_exits_1_quietly(lab, monte):
    lab.init()
    process = monte.start("status", "x")
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (1, "")


def test_no_traceback_without_debug(lab, monte, monkeypatch):
    from monte_core import Workspace
    from monte_core.testing import Monte

    monkeypatch.setattr(Workspace, "status", lambda *_: 1 / 0)
    result = Monte(monte.root, {"MONTE_DEBUG": ""})("status", "x")
    assert (result.exit, len(result.stderr.splitlines())) == (3, 1)
    assert "MONTE_DEBUG=1" in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "dataset add --from-file ~$book.xlsx --as a",
        "env add --eval dev.jsonl --as a --grader ~nobody-here/grader.py",
        "experiment init a --model a/b --dev dev --test test --serving mock --rival live:model=~nobody-here/model",
        "verify ~nobody-here",
    ],
)
def test_a_tilde_that_is_no_home_is_an_ordinary_path(lab, monte, command):
    assert "~" in monte.refusal(*command.split())["cause"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("monte stop x/{0}", "monte stop x/3456789A"),
        ("{0}/20, {0}/10.", "3456789A/20, 3456789A/10."),
        ("see /root/runs/{0}", None),
        ("see runs/{0}/log.txt", None),
        ("see {0}.json", None),
    ],
)
def test_an_id_is_shortened_but_never_in_a_path(text, shown):
    whole = text.format("01ABCDEFGHJKMNPQRS3456789A")
    assert with_short_ids(whole) == (shown or whole)
