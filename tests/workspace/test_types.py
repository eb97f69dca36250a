"""`monte_core.views` against a type checker, and against what `Workspace` really returns."""

import inspect
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from compat import release
from monte_core import Workspace, views
from monte_core.api import Choice, EvalRequest, InitRequest, LoopRequest, Refusal, SweepRequest, TrainRequest
from monte_core.cli._results import RENDERERS, text_of
from monte_core.testing import Monte
from support.lab import Lab, questions, wait_for, write_rows
from support.tabled import Tabled
from support.tiny_model import write_headers
from support.tools import CHECKOUT

PROGRAM = """
from pathlib import Path

from monte_core import Workspace, views
from monte_core.api import EvalRequest, InitRequest, LoopRequest
from monte_core.cli._command import command, group

monte = Workspace()
status = monte.status("x")
selected: str | None = status["selected"]
gain: float = status["cycles"][0]["delta"]["value"]
status["selcted"]  # rejected
status["cycles"][0]["delta"]["vaule"]  # rejected
status["claim"]["verdict"]  # rejected
monte.launch(LoopRequest(experiment="x", recipe="sft", source="s", steps=1, cycles=1))["launched"]
monte.launch(EvalRequest(experiment="x"))["launched"]  # rejected
monte.add_environment("dev", Path("dev.csv"), grader="label")
monte.init(InitRequest(name="x", model=Path("model"), visible="dev", sealed="test", serving="mock"))
InitRequest(name="x", model="a/b", visible="dev", sealed="test", serving=3)  # rejected
plan = monte.show("x/claim")["plan"]
plan["settings"]  # rejected
if plan["kind"] == "train":
    plan["settings"]["anything"]


def lines(run: views.Run) -> list[str]:
    return [run["id"]]


@command(group("", ""), render=lines, example="")
def fitting(workspace: Workspace) -> views.Run:
    return workspace.show("x/claim")


@command(group("", ""), render=lines, example="")  # rejected
def unfitting(workspace: Workspace) -> views.Status:
    return workspace.status("x")
"""

INSTALLABLE = """
from monte_core.api import Plugin, hookimpl

class Kit:
    def install(self, options, host):
        host.stack_folder("kit").mkdir(parents=True)

@hookimpl
def monte_serving_stacks():
    yield Plugin(name="kit", summary="Has a runtime", load="monte_plugin_kit:Kit")
"""
MOCK = Choice(name="mock")
NEED_A_MACHINE = {"box_add", "box_up", "box_ssh"}


def test_mypy_rejects_a_misspelt_key_and_accepts_the_right_ones(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # From the checkout, whose settings and cache make this quick.
    argv = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    output = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True, check=False).stdout

    marked = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# rejected")}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", output))) == marked, output
    assert 'TypedDict "Status" has no key "selcted"' in output
    assert 'TypedDict "Delta" has no key "vaule"' in output


def mismatches(value, kind, seen, path=""):
    """Where `value` differs from the type `kind`. The TypedDicts that it meets are added to `seen`."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        closest = min(parts, key=lambda part: len(mismatches(value, part, set(), path)))
        return mismatches(value, closest, seen, path)
    if is_typeddict(kind) and isinstance(value, dict):
        seen.add(kind)
        fields = get_type_hints(kind)
        found = [f"{path}.{key} is missing" for key in kind.__required_keys__ - value.keys()]
        found += [f"{path}.{key} is not declared" for key in value.keys() - fields.keys()]
        items = [(value[key], fields[key], f"{path}.{key}") for key in value.keys() & fields.keys()]
    elif origin is dict and isinstance(value, dict):
        found, items = [], [(item, parts[1], f"{path}.{key}") for key, item in value.items()]
    elif origin in (list, Iterator) and isinstance(value, list):
        found, items = [], [(item, parts[0], f"{path}[]") for item in value]
    else:
        # JSON does not tell 1.0 from 1.
        fits = (
            value in parts if origin is Literal else kind in (Any, type(value)) or (kind, type(value)) == (float, int)
        )
        return [] if fits else [f"{path} is {value!r}, not {kind}"]
    return found + [problem for item, part, at in items for problem in mismatches(item, part, seen, at)]


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"checks": [{"name": "a", "ok": True, "detail": ""}], "plugins": []}, ".checks[].fix is missing"),
        ({"checks": [], "plugins": [], "extra": 1}, ".extra is not declared"),
        ({"checks": [{"name": "a", "ok": 1, "detail": "", "fix": None}], "plugins": []}, ".checks[].ok is 1"),
        ({"checks": (), "plugins": []}, ".checks is ()"),
    ],
)
def test_the_comparison_notices_each_kind_of_drift(value, problem):
    [found] = mismatches(value, views.Doctor, set())
    assert found.startswith(problem)


class Checked:
    """A `Workspace` that compares each result with its method's return type."""

    def __init__(self, root):
        self.workspace, self.called, self.seen = Workspace(root), set(), set()

    def __getattr__(self, name):
        method = getattr(self.workspace, name)

        def call(*args, **keywords):
            result = method(*args, **keywords)
            if name in RENDERERS:
                assert str(result) == text_of(name, result)
            result = list(result) if isinstance(result, Iterator) else result
            returns = get_type_hints(method, localns={"views": views})["return"]
            assert mismatches(result, returns, self.seen, name) == []
            self.called.add(name)
            return result

        return call


def use_sources(monte):
    for name in ("dev", "test", "general", "spare"):
        monte.add_environment(name, str(write_rows(f"{name}.jsonl", questions(name, 40))))
    Path("fickle.py").write_text("import random\n\ndef grade(task, answer):\n    return random.random()\n")
    monte.add_environment("spare", "spare.jsonl", grader=Choice(name="fickle.py"))
    monte.add_dataset("train", str(write_rows("train.jsonl", questions("train", 40))))
    monte.split("train.jsonl", "parts", dev=5, test=5)
    monte.create_environment("plain_one", format="plain")
    monte.create_environment("gym_one")
    monte.available_environments()
    monte.check_environment("spare")
    monte.add_environment("older", "spare.jsonl", grader=Choice(name="label@1"))
    monte.check_environment("older")
    for shelf, name in (("environments", "spare"), ("datasets", "train")):
        monte.list_sources(shelf)
        monte.show_source(shelf, name)
        monte.install_sources(shelf, name)
    monte.delete_source("environments", "spare@1", yes=True)
    monte.init(InitRequest(name="fickle", model="any/name", visible=["dev", "spare"], sealed=["test"], serving=MOCK))
    monte.launch(EvalRequest(experiment="fickle"), yes=True)
    monte.regrade("fickle/eval@0")
    monte.regrade("fickle/eval@0", grader=Choice(name="fickle.py"))


def use_a_loop(monte):
    Path("prompt.txt").write_text("Think.")
    Path("teacher").mkdir()
    Path("teacher/weights").write_text("wise")
    exams = {"visible": ["dev"], "sealed": ["test"], "guards": {"general": 0.5}}
    rivals = {"prompted": {"system": "prompt.txt"}}
    monte.init(InitRequest(name="x", model="any/name", **exams, rivals=rivals, serving=MOCK))
    monte.status("x")
    monte.add_rivals("x", fair="train", yes=True)
    monte.list_rivals("x")
    monte.export_rival("x", "classifier", dest="classifier")
    chunk = {"experiment": "x", "steps": 10, "from_base": True}
    loop = LoopRequest(**chunk, recipe="sft", source="train", cycles=2)
    monte.plan(loop)
    monte.launch(loop, yes=True)
    monte.add_dataset("prompts", str(write_rows("prompts.jsonl", [{"prompt": f"Say {n}"} for n in range(9)])))
    monte.plan(TrainRequest(**chunk, recipe="distill", source="prompts", settings={"teacher": "teacher"}))
    monte.show("x/train@10")
    monte.status("x", last=1)
    monte.diff(None, "x/eval@20")
    monte.logs("x/train@10")
    monte.add_dataset("chat", str(write_rows("chat.jsonl", questions("chat", 9))))
    sweep = SweepRequest(**chunk, recipe="sft", source=["train", "chat"], cycles=1, grid={"lr": [0, 1e-9]})
    monte.plan(sweep)
    monte.launch(sweep, yes=True)
    for table in ("runs", "tasks", "metrics"):
        monte.export("x", table)
    monte.list_experiments()
    monte.show_experiment("x")


def use_the_figures(monte, tabled):
    tabled.add([{"answer": "ab"[n % 2], "tier": n % 3} for n in range(9)], "--grader", "label")
    tabled.begin(["a"] * 9, "--metric", "macro_f1", "--slice", "tier", "--general", name="figures")
    run = tabled.cycle(["b"] * 9, name="figures")
    monte.status("figures")
    monte.diff(None, f"figures/{run['id']}")


def stop_a_run(monte, cli):
    chunk = {"recipe": "sft", "source": "train", "steps": 1, "from_base": True, "settings": {"delay": 0.5}}
    first = monte.detach(loop := LoopRequest(experiment="x", **chunk, cycles=99), yes=True)["id"]
    wait_for(lambda: cli.json("show", f"x/{first}")["checkpoint"])
    monte.stop("x/latest")
    assert monte.plan(loop)["plan"]["resumes"]


def use_an_envelope(monte):
    monte.create_envelope("x", hours=1, runs=5, allow_own_data=True, yes=True)
    monte.add_agent_dataset("x", "own", [{"prompt": f"Own {n}", "answer": "a"} for n in range(8)])
    monte.record_agent_refusal("x", "launch", Refusal("E_ENVELOPE", "no", "ask"))
    monte.launch(EvalRequest(experiment="x", step=20), yes=True)
    monte.agent_scope()
    monte.list_envelopes()
    monte.show_envelope("x")
    monte.close_envelope("x")


def use_the_rest(monte):
    monte.launch(EvalRequest(experiment="x", claim=True), yes=True)
    monte.status("x")
    for move in (monte.sync, monte.push, monte.pull):
        move("x")
    monte.prune("x", yes=True)
    monte.fsck()
    monte.adopt()
    monte.quickstart("train.jsonl", name="quick", model="any/name", serving=MOCK, auto=True)
    monte.list_recipes()
    monte.show_recipe("sft", trainer="mock")
    monte.set_config("track", "wandb")
    monte.config()
    monte.set_config("track", None)  # Or later runs would start W&B's process, which outlives the test.
    monte.plugins()
    monte.doctor()
    monte.install_stack("kit")
    monte.list_stacks()
    monte.remove_stack("kit")
    monte.delete_experiment("x", yes=True)


def use_a_model(monte, lab):
    monte.workspace = Workspace(lab.monte.root)
    lab.add([{"answer": "yes"}] * 20).begin(["no"] * 20)
    monte.import_model("x", str(lab.model("theirs", ["yes"] * 20)), yes=True)
    monte.launch(EvalRequest(experiment="x"), yes=True)
    lab.claim()
    lab.promote()
    monte.convert("shipping/x-model", quant="q1", dest="small")
    monte.ask("x", "dev 1")
    monte.ask_each("small", ["dev 1"])
    monte.predict("small", "train.jsonl", out="replies.csv")
    prompts = write_rows("new.jsonl", [{"prompt": f"new {n}", "answer": "no idea"} for n in range(2)])
    counting = Choice(name="table", options={"usage": {"prompt_tokens": 2, "completion_tokens": 2}})
    monte.generate_dataset("taught", prompts, teacher="x", keep_best="dev", serving=counting)
    monte.check_dataset("taught", max_length=1)
    monte.compare("shipping/base", "small", exam="dev", require="better", serving=Choice(name="table"), yes=True)


def estimate_a_chunk(monte):
    Path("sized").mkdir()
    write_headers(Path("sized/model.safetensors"), {"weight": [4, 4]})
    monte.init(InitRequest(name="sized", model="sized", visible=["dev"], sealed=["test"]))
    chunk = {"recipe": "sft", "source": "train", "steps": 1, "from_base": True, "trainer": "local", "smoke": True}
    monte.plan(TrainRequest(experiment="sized", **chunk))


def use_rewards(monte, folder):
    folder.mkdir()
    lab, monte.workspace = Lab(Monte(folder / "root"), folder, own=True, tasks=4), Workspace(folder / "root")
    lab.add("practice", 2, kind="--training")
    lab.init().eval()
    lab.order(grade=[{"task_id": "practice-0", "text": "label-0"}])
    lab.train("--recipe", "grpo", "--source", "practice")
    monte.show("x/latest")


def use_a_box(monte, cli):
    monte.box_types()
    # The stand-in rents it, and nothing listens on that port.
    assert "cannot reach" in cli.refusal("box", "up", "--yes", "--set", "port=1")["cause"]
    monte.box_status()
    monte.overview()
    monte.box_down(force=True)


def test_every_result_has_exactly_the_keys_and_types_that_it_declares(
    monte, install, tabled, cloud, monkeypatch, request
):
    monkeypatch.setattr("monte_core.remote.fleet.SSH_TIMEOUT", 0)
    install("monte_plugin_kit", INSTALLABLE)
    # A mock experiment never promotes, so this starts from a root with a real claim.
    shutil.copytree(release.HERE / "release-1/root", "released")
    checked = Checked("released")
    checked.promote("done", confirm="done", dest="promoted")
    checked.verify("promoted")
    checked.status("open")
    Path("released/experiments/open/experiment.json").unlink()
    Path("released/experiments/open/experiment.json").write_text("{")
    checked.overview()

    checked.workspace = Workspace(monte.root)
    use_sources(checked)
    use_a_loop(checked)
    estimate_a_chunk(checked)
    stop_a_run(checked, monte)
    use_an_envelope(checked)
    use_the_rest(checked)
    use_the_figures(checked, tabled)
    use_a_box(checked, monte)
    request.getfixturevalue("packed")
    (folder := Path("shipping").absolute()).mkdir()
    use_a_model(checked, Tabled(Monte(folder / "root"), folder))
    endpoint = request.getfixturevalue("providers").endpoint("openai")
    checked.compare(endpoint, endpoint, exam="dev", yes=True)
    use_rewards(checked, Path("rewarded").absolute())
    request.getfixturevalue("toys")("toy")
    checked.doctor(run=True)

    methods = {name for name, _ in inspect.getmembers(Workspace, inspect.isfunction) if not name.startswith("_")}
    assert methods - checked.called == NEED_A_MACHINE
    declared = {kind for name, kind in vars(views).items() if is_typeddict(kind) and not name.startswith("_")}
    assert declared - checked.seen == {views.Watchdog, views.Figures}
