"""A bad plugin is named, and costs only the commands that need it."""

import pytest

from monte_core.testing import Monte

TAKING = """
from monte_core.api import Plugin, hookimpl

@hookimpl
def monte_{hook}():
    yield Plugin(name="{name}", summary="Mine", load="{load}")
"""


@pytest.mark.parametrize(
    "source",
    [
        "import a_package_that_is_absent",
        "raise SystemExit(1)",
        "def broken(:",
        TAKING.format(hook="gradres", name="mine", load="json:loads"),
        "from monte_core.api import hookimpl\n@hookimpl\ndef monte_graders(): return ['mine']",
    ],
)
def test_one_that_fails_to_import(install, monte, request, source):
    install("monte_plugin_bad", source)
    lab = request.getfixturevalue("lab")
    [row] = [row for row in monte.json("plugins") if row["distribution"] == "monte-plugin-bad"]
    assert not row["ready"]
    assert "failed to load" in row["reason"]
    assert "monte-plugin-bad" in monte.ok("--help").stderr
    assert lab.init().eval()["status"] == "succeeded"
    error = monte.refusal("env", "add", "--eval", "dev.jsonl", "--as", "other", "--grader", "mine")
    assert "monte-plugin-bad" in error["cause"]


def test_one_that_takes_a_graders_name(install, monte, lab):
    install("monte_plugin_bad", TAKING.format(hook="graders", name="contains", load="json:loads"))
    assert [row["ready"] for row in monte.json("plugins") if row["name"] == "contains"] == [False, False]
    add = ("env", "add", "--eval", "dev.jsonl", "--as", "other", "--grader", "contains")
    assert {"monte", "monte-plugin-bad"} <= set(monte.refusal(*add)["cause"].split())
    assert lab.init().eval()["status"] == "succeeded"
    Monte(monte.root, {"MONTE_DISABLE_PLUGINS": "monte-plugin-bad"}).ok(*add)


def test_one_that_takes_a_core_commands_name(install, monte):
    install("monte_plugin_bad", TAKING.format(hook="commands", name="status", load="json:loads"))
    assert monte.json("status")["experiments"] == []
    assert "monte-plugin-bad" in monte.ok("--help").stderr


def test_one_whose_storage_fails_to_load(install, monte):
    install("monte_plugin_bad", TAKING.format(hook="storage_backends", name="mine", load="absent_module:Mine"))
    error = Monte(monte.root, {"MONTE_VAULT": "mine://team"}).refusal("sync")
    assert (error["exit"], "monte-plugin-bad" in error["cause"]) == (14, True)
    monte.ok("sync")
