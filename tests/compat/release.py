"""Records what a release promises. From the checkout's root, with `PYTHONPATH=tests`:

release.py surface   writes the public names, flags and JSON fields to surface.json; run the tests first
release.py data N    writes release-N/: a data root, its Vault and a promoted folder. Never rewrite an old one.

`data` needs the sshd of `make tools`. It records the interpreter's folder, so use a virtual environment under /tmp.
Commit df051d5 wrote release-1, and commit 1732a15 wrote release-2.
"""

import contextlib
import inspect
import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import is_typeddict

import monte_core
import monte_core.api
import monte_core.testing
import monte_core.views
from monte_core.api._hooks import Hooks
from monte_core.testing import Monte
from support.boxes import Project
from support.lab import questions, write_rows
from support.lambda_cloud import LambdaCloud
from support.sshd import Sshd
from support.tools import CHECKOUT

HERE = Path(__file__).resolve().parent
# Relative, so that the stored plans work from any folder that holds these two files.
SERVER = "command=python3 -S own_stack.py serve orders.json {model} {port}"
TRAINER = ["--trainer", "command", "--set", "command=python3 -S own_stack.py train orders.json {job}"]
CHUNK = ["--yes", "--recipe", "sft", "--source", "train", "--steps", "10"]
# Their keys are the user's or a plugin's.
FREE_FORM = {"settings", "cohort", "options", "sampling", "facts", "differs", "grader_options", "origins"}


def place_own_stack(**orders):
    shutil.copy(CHECKOUT / "tests/support/own_stack.py", "own_stack.py")
    Path("orders.json").write_text(json.dumps(orders))


def build(monte):
    """One finished experiment and one in mid-loop, in the current folder. Returns each command's JSON by name."""
    printed = {}

    def run(name, *args):
        printed[name] = monte.json(*name.split(":")[0].split(), *args)
        return printed[name]

    place_own_stack()
    Path("model").mkdir()
    Path("model/skill.txt").write_text("2")
    Path("grader.py").write_text("def grade(task, answer):\n    return float(answer == task['answer'])\n")
    Path("prompt.txt").write_text("Be right.")
    for name in ("dev", "test", "spare"):
        run("env add", "--eval", write_rows(f"{name}.jsonl", questions(name, 20)), "--as", name)
    safety = write_rows("safety.jsonl", questions("safety", 20))
    run("env add:file", "--eval", safety, "--as", "safety", "--grader", "grader.py")
    run("dataset add", "--from-file", write_rows("train.jsonl", questions("train", 20)), "--as", "train")
    run("dataset split", "train.jsonl", "--dev", 5, "--test", 5, "--out", "parts")
    run("env delete", "spare", "--yes")
    frozen = ["--model", "model", "--dev", "dev", "--test", "test", "--guard", "safety:0.2"]
    frozen += ["--rival", "prompt:system=prompt.txt", "--serving", "command", "--serving-set", SERVER]
    for name in ("done", "open"):
        run("experiment init", name, *frozen)
        run("eval:plan", name, "--dry-run")
        run("loop", name, "--cycles", 1, *CHUNK, *TRAINER, "--from-base", "--push")
    run("eval", "done", "--claim", "--yes")
    run("promote", "done", "--confirm", "done", "--dest", "promoted")
    run("envelope create", "open", "--hours", 1, "--allow-set", "command", "--yes")
    run("train", "open", *CHUNK, "--parent", printed["loop"]["selected"], "--push")
    run("envelope close", "open")
    place_own_stack(fault=400, on="dev question 3$")
    printed["error"] = {"error": monte.refusal("eval", "open", "--yes")}
    for name in ("status", "experiment show", "sync", "push", "pull"):
        run(name, "done")
    for name in ("show", "regrade", "logs"):
        run(name, "done/claim")
    for name in ("status:all", "experiment list", "env list", "dataset list", "envelope list", "recipe list"):
        run(name)
    for name in ("plugins", "doctor", "config", "fsck"):
        run(name)
    for name in ("env show", "env check", "env install"):
        run(name, "dev")
    run("envelope show", "open")
    run("recipe show", "sft", "--trainer", "mock")
    run("diff", "done/eval@0", "done/eval@10")
    run("verify", "promoted")
    return printed


def build_on_a_box(monte):
    """Add `rented`, an experiment with its claim still to make, whose loop ran on a box inside an envelope.

    It also has a rival that must be beaten, repeats, a smoke run, a failed chunk and a second stage.
    """
    here = Path.cwd()
    place_own_stack()
    Path("live").mkdir()
    Path("live/skill.txt").write_text("3")
    frozen = ["--model", "model", "--dev", "dev", "--test", "test", "--repeats", 2, "--rival", "live:model=./live"]
    monte.ok(
        "experiment", "init", "rented", *frozen, "--must-beat", "live", "--serving", "command", "--serving-set", SERVER
    )
    project = Project(here / "project")
    project.commit({name: Path(name).read_text() for name in ("own_stack.py", "orders.json")})
    with Sshd(here / "sshd") as sshd, LambdaCloud(here / "cloud", sshd) as cloud, contextlib.chdir(project.top):
        laptop = Monte(monte.root, cloud.env)
        login = ["--set", f"user={sshd.user}", "--set", f"port={sshd.port}"]
        laptop.ok("box", "up", "--yes", *login, "--python", sys.executable, "--dir", here / "box")
        laptop.ok("eval", "rented", "--yes", "--remote")
        laptop.ok("envelope", "create", "rented", "--hours", 1, "--spend", 5, "--allow-set", "command", "--yes")
        first = laptop.json("loop", "rented", "--cycles", 1, *CHUNK, *TRAINER, "--from-base", "--remote")["selected"]
        laptop.ok("envelope", "close", "rented")
        laptop.ok("box", "down")
    monte.ok("train", "rented", *CHUNK, *TRAINER, "--from-base", "--smoke")
    stage = ["train", "rented", *CHUNK, *TRAINER, "--weights-from", first, "--label", "second stage"]
    place_own_stack(trainer="crash")
    monte.refusal(*stage)
    place_own_stack()
    monte.ok(*stage)
    monte.ok("eval", "rented", "--yes")
    monte.ok("push", "rented")


def json_fields(value, path):
    if isinstance(value, list):
        return {field for item in value for field in json_fields(item, f"{path}[]")}
    if not isinstance(value, dict) or path.rpartition(".")[2] in FREE_FORM:
        return {path}
    return {path}.union(*(json_fields(item, f"{path}.{key}") for key, item in value.items()))


def signature(function):
    """A positional parameter with its place, and `!` after one that has no default."""
    described = []
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        required = parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR")
        prefix = f"{place}:" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        described.append(prefix + parameter.name + "!" * required)
    return described


def python_names():
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (monte_core, monte_core.api, monte_core.testing)
        for name in module.__all__
    }
    names = {}
    for name, value in {**public, "hooks": Hooks}.items():
        names[name] = signature(value) if inspect.isfunction(value) else []
        for member, attribute in inspect.getmembers(value) if inspect.isclass(value) else ():
            own = inspect.isfunction(attribute) and attribute.__module__.startswith("monte_core")
            if own and (member == "__init__" or not member.startswith(("_", "test_"))):
                names[f"{name}.{member}"] = signature(attribute)
            elif isinstance(attribute, property) and not member.startswith("_"):
                names[f"{name}.{member}"] = []
    for name, value in vars(monte_core.views).items():
        if is_typeddict(value) and not name.startswith("_"):
            names[f"monte_core.views.{name}"] = list(value.__annotations__)
    return names


def cli_flags():
    commands = runpy.run_path(str(CHECKOUT / "docs/generate_cli.py"))["commands"]()
    return {
        name: [
            (flag if flag.startswith("-") else f"{place}:argument") + "!" * parameter.required
            for place, parameter in enumerate(command.params)
            for flag in parameter.opts
        ]
        for name, command, _ in commands
    }


def surface(monte):
    printed = {name: sorted(json_fields(value, "")) for name, value in build(monte).items()}
    return {"python": python_names(), "cli": cli_flags(), "json": printed}


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp(prefix="monte-release-"))
    machine = Monte(Path("root").resolve())
    if sys.argv[1] == "surface":
        lines = [
            f" {json.dumps(part)}: {{\n"
            + ",\n".join(f"  {json.dumps(name)}: {json.dumps(items)}" for name, items in found.items())
            + "\n }"
            for part, found in surface(machine).items()
        ]
        (HERE / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        build(machine)
        build_on_a_box(machine)
        kept = HERE / f"release-{sys.argv[2]}"
        # boxes/key is a private key.
        left_out = shutil.ignore_patterns("index.sqlite", "work", "lock*", "key")
        for folder in ("root", "promoted"):
            shutil.copytree(folder, kept / folder, ignore=left_out)
        statuses = {name: machine.json("status", name) for name in ("done", "open", "rented")}
        others = {command: machine.json(*command.split()) for command in ("box status --all", "envelope list")}
        for name, printed in {"status.json": statuses, "printed.json": others}.items():
            (kept / name).write_text(json.dumps(printed).replace(str(machine.root), "ROOT") + "\n")
    shutil.rmtree(Path.cwd())
