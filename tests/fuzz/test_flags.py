"""Flags of the form K=V. No input chooses a program to run, a host to reach or a folder to read."""

import json
import shutil
from pathlib import Path

import pytest

from monte_core.api import Measure
from monte_core.evidence import sampling
from monte_core.ledger.encoding import canonical
from monte_core.registry.plugins import Registry
from support.fuzzing import edited, fuzz, reshaped, succeeds, text, value

SAMPLING = {
    **{"top_p": "0.9", "top_k": "20", "min_p": "0", "max_tokens": "64", "dev:temperature": "0.5", "stop": '["a"]'},
    **{"enable_thinking": "false", "chat_template_kwargs": '{"a": [1]}', "reasoning_effort": "low"},
}
SETTINGS = {"lr": "1e-4", "batch_size": "8", "seed": "1", "lora_rank": "0"}
INIT = ["experiment", "init", "y", "--model", "base model", "--dev", "dev", "--test", "test", "--serving", "mock"]
TRAIN = ["--recipe", "sft", "--source", "train", "--steps", 1, "--from-base", "--dry-run"]
OWN = ["train", "own", *TRAIN, "--trainer", "command", "--set", "command=true {job}"]
ADD = ["env", "add", "--eval", "dev.jsonl", "--as", "e", "--grader", "labels"]
FLAGS = {
    "mock --set": (["train", "x", *TRAIN, "--trainer", "mock"], {**SETTINGS, "gain": "0.1"}),
    "mock --try": (["sweep", "x", *TRAIN, "--cycles", 3], {"lr": "1e-4,1e-3", "gain": "0.1,0.2", "teacher": "a,b"}),
    "mock --mix": (["train", "x", *TRAIN, "--source", "chat"], {"chat": "0.5", "train@1": "50%"}),
    "own --set": (OWN, {**SETTINGS, "mine": '{"a": [1]}', "other": "[1, 2]"}),
    "own --launcher-set": (OWN, {"gpus_per_node": "0", "pass_env": '["A", "B"]'}),
    "mock --serving-set": (INIT, {"version": "2", "delay": "0"}),
    "labels --grader-set": (ADD, {"partial": "true", "labels": json.dumps([f"label-{n}" for n in range(4)])}),
    "mock --sampling": (INIT, SAMPLING),
}


def varied(chance, valid):
    """Something in place of a valid value."""
    match chance.randrange(7):
        case 0 | 6:
            return valid
        case 1:
            return json.dumps(value(chance))
        case 2 if valid.startswith(("[", "{")):
            return json.dumps(reshaped(chance, json.loads(valid)))
        case 3:
            return edited(chance, valid)
    return text(chance)


def options(chance, valid):
    """One or two valid options, of which the first is varied."""
    first, second = chance.choices(sorted(valid), k=2)
    return {second: valid[second], first: varied(chance, valid[first])}


def forget_experiment(monte):
    if (monte.root / "experiments/y").exists():
        for folder in monte.root.iterdir():
            shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
        shutil.copytree("untouched", monte.root, dirs_exist_ok=True)


@pytest.mark.parametrize("name", FLAGS)
def test_a_flag_is_taken_or_refused(lab, monte, name):
    (command, valid), flag = FLAGS[name], name.split()[1]
    if command is OWN:
        monte.ok(*lab.init_args("--serving", "command", "--serving-set", "command=true {model} {port}", name="own"))
        command = [*command, "--smoke"]
    elif command[0] in ("train", "sweep"):
        monte.ok("dataset", "add", "--from-file", "train.jsonl", "--as", "chat")
        lab.init().eval()
    shutil.copytree(monte.root, "untouched")

    def make(chance):
        items = [f"{key}={given}" for key, given in options(chance, valid).items()]
        return [f"{flag}={edited(chance, item) if chance.random() < 0.15 else item}" for item in items]

    def takes(flags):
        forget_experiment(monte)
        return succeeds(monte, *command, *flags)

    fuzz(make, takes, inputs=20, share=0.1)


def test_a_guard_or_a_rival_is_taken_or_refused(lab, monte):
    lab.add("safety", 40)
    Path("system.txt").write_text("Be right.")
    Path("latin.txt").write_bytes(b"caf\xe9")
    shutil.copytree(monte.root, "untouched")
    hosted = "url=http://127.0.0.1:9/v1"

    def make(chance):
        name = varied(chance, "live") if chance.random() < 0.3 else "live"
        file = chance.choice(["system.txt", "system.txt", "latin.txt", "absent", "untouched", "", "~nobody-here/s"])
        extra = options(chance, {"model": "m", "key_env": "KEY", "input_price": "1", "output_price": "2"})
        pairs = ",".join(f"{key}={given}" for key, given in ({"model": "m"} | extra).items())
        return chance.choice(
            [
                f"--guard=safety:{varied(chance, '0.2')}",
                f"--guard={edited(chance, 'safety@1:0.2')}",
                f"--rival={name}:system={file}",
                f"--rival={name}:{hosted},{pairs}",
            ]
        )

    def takes(flag):
        forget_experiment(monte)
        return succeeds(monte, *INIT, flag)

    fuzz(make, takes, inputs=30, share=0.05)


def test_sampling_values_can_be_recorded_or_are_refused():
    def takes(given):
        return canonical(sampling.merge(sampling.DEFAULTS, *sampling.asked(Measure(sampling=given)).values()))

    fuzz(lambda chance: options(chance, SAMPLING), takes, inputs=300, share=0.15)


def test_a_plugin_is_built_from_its_options_or_refuses():
    registry = Registry()
    plugins = [
        (registry.launcher, "process", {}, FLAGS["own --launcher-set"][1]),
        (registry.serving, "command", {"command": "true {model} {port}"}, {"gpus": "1", "startup_timeout": "5"}),
        (registry.grader, "label", {}, {"labels": '["a", "b"]'}),
        (registry.grader, "labels", {}, {"labels": "a,b", "partial": "true"}),
    ]

    def make(chance):
        build, name, fixed, valid = chance.choice(plugins)
        return build, name, fixed | options(chance, valid)

    fuzz(make, lambda case: case[0](*case[1:]), inputs=300, share=0.15)
