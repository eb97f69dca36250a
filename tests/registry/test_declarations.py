"""The core learns what a plugin is from what it declares, never from its name."""

import re
from pathlib import Path

import pytest

import monte_core
from monte_core.testing import Monte
from support.lab import questions, write_rows

PLUGIN = """
import attrs
from monte_core.api import *
from monte_plugin_basics.mock import MockStack, MockTrainer

{source}

@hookimpl
def monte_{hook}():
    yield Plugin(name="mine", summary="Mine", {fields})
"""


@pytest.fixture
def declare(install):
    return lambda hook, fields, source="": install(
        "monte_plugin_mine", PLUGIN.format(hook=hook, fields=fields, source=source)
    )


@pytest.mark.parametrize(
    ("preference", "reason"),
    [
        ("1 / 0", "own check"),
        ("None", "own check"),
        ("__import__('sys').exit(3)", "own check"),
        ('9, requires=("absent.client",)', "needs absent"),
    ],
)
def test_a_broken_preference_costs_no_other_plugin_its_default(declare, lab, monte, preference, reason):
    declare("launchers", f'load="json:loads", preference=lambda: {preference}')
    lab.init().eval()
    assert monte.json(*lab.train_args())["plan"]["launcher"]["name"] == "process"
    [row] = [row for row in monte.json("plugins") if row["name"] == "mine"]
    assert reason in row["reason"]


def test_any_stack_can_declare_itself_a_mock(declare, lab, monte):
    declare("serving_stacks", 'load="monte_plugin_mine:MockStack", mock=True')
    monte.ok("experiment", "init", "x", "--model", "not/fetched", "--dev", "dev", "--test", "test", "--serving", "mine")
    status = monte.json(
        "loop", "x", "--yes", "--cycles=1", "--recipe=sft", "--source=train", "--steps=2", "--from-base"
    )
    assert status["mock"]
    assert status["cohort"]["serving"] == "mine"


def test_a_second_default_grader_is_refused_and_does_not_take_over(declare, monte):
    declare("graders", 'load="monte_plugin_mine:grade", purposes=("default",)', "def grade(task, answer): return 1.0")
    add = ("env", "add", "--eval", write_rows("dev.jsonl", questions("dev", 3)), "--as", "dev")
    assert {"exact", "mine"} <= set(re.findall(r"\w+", monte.refusal(*add)["cause"]))
    assert Monte(monte.root, {"MONTE_DISABLE_PLUGINS": "monte-plugin-mine"}).json(*add)["grader"] == "exact"


def test_a_plugins_grading_function_can_return_parts(declare, monte):
    source = "def grade(task, answer): return {'reward': 1, 'brief': True, 'parts': {'polite': 0.25}}"
    declare("graders", 'load="monte_plugin_mine:grade"', source)
    for name in ("dev", "test"):
        monte.ok("env", "add", "--eval", write_rows("t.jsonl", questions(name, 6)), "--as", name, "--grader=mine")
    monte.ok("experiment", "init", "x", "--model=any/name", "--serving=mock", "--dev=dev", "--test=test")
    dev, _ = monte.json("eval", "x", "--yes")["results"]
    assert (dev["score"], dev["parts"]) == (1, {"brief": 1, "polite": 0.25})


GRADER = """
class Mine(CanFit):
    info = GraderInfo(revision="1")

    def {method}(self, answers):
        raise BadReference("label-2", "is unlucky", "drop it")

    def grade(self, task, answer):
        return Grade(reward=1)
"""


@pytest.mark.parametrize(
    ("method", "said"), [("fit", "row 3: the answer 'label-2' is unlucky"), ("fitt", "lacks the method fit")]
)
def test_an_optional_method_is_called_and_a_misspelt_one_is_an_error(declare, monte, method, said):
    declare("graders", 'load="monte_plugin_mine:Mine"', GRADER.format(method=method))
    result = monte("env", "add", "--eval", write_rows("dev.jsonl", questions("dev", 3)), "--as=dev", "--grader=mine")
    assert result.exit == 3
    assert said in result.stderr


def test_the_core_holds_no_plugins_name(monte):
    """Those that are also ordinary words of the core, such as `label` and `command`, cannot be searched for."""
    words = {"file", "label", "command", "json", "mock", "local", "report", "ssh", "choice", "number", "mcp"}
    words |= {"labels", "tool"}
    names = {row["name"] for row in monte.json("plugins")} - words
    assert {"s3", "gym", "exact", "process", "wandb"} <= names
    pattern = re.compile(rf'"({"|".join(names)})"|[=!]= "({"|".join(words - {"file", "command", "labels", "tool"})})"')
    sources = Path(monte_core.__file__).parent.rglob("*.py")
    assert [(path.name, found[0]) for path in sources for found in pattern.finditer(path.read_text())] == []
