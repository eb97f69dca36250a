"""Recipes, and the estimate that a smoke run gives."""

import json
from pathlib import Path

import pytest
import yaml

from support.fuzzing import bounded


def test_every_listed_recipe_shows_the_portable_settings(monte):
    names = [recipe["name"] for recipe in monte.json("recipe", "list")]
    assert names == ["sft", "dpo", "grpo", "distill"]
    for name in names:
        shown = monte.json("recipe", "show", name, "--trainer", "local")
        assert shown["algorithm"] == name
        assert {"lr", "batch_size", "max_length", "lora_rank", "seed"} <= shown["settings"].keys()


def test_a_shown_recipe_is_a_file_that_trains_the_same(lab):
    lab.init().eval()
    Path("mine.yaml").write_text(lab.monte.ok("recipe", "show", "sft", "--trainer", "mock").stdout)
    named, filed = (lab.monte.json(*lab.train_args("--recipe", name, "--dry-run")) for name in ("sft", "mine.yaml"))
    assert named["plan"]["settings"] == filed["plan"]["settings"]
    assert yaml.safe_load(Path("mine.yaml").read_text())["settings"] == named["plan"]["settings"]


def test_a_smoke_run_estimates_the_full_one(lab):
    assert "full run" in lab.init().monte.ok(*lab.train_args("--smoke")).output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algorithm: ppo", "sft, dpo, grpo, distill"),
        ("algorithm: sft\nsetings: {}", "did you mean settings"),
        ("algorithm: sft\nsettings: {batch_size: 0}", "batch_size"),
        ("algorithm: sft\nsettings: {lr: fast}", "lr=fast"),
        ("algorithm: sft\nsettings: {batchsize: 2}", "did you mean batch_size"),
        ("algorithm: sft\nsettings: [lr]", "settings"),
        ("algorithm: sft\nsettings: {lr: 0.1, lr: 0.2}", "twice"),
        ("algorithm: [sft", "cannot be read"),
        ("- sft", "not a recipe"),
    ],
)
def test_a_bad_recipe_file_is_refused(monte, text, message):
    Path("mine.yaml").write_text(text)
    error = monte.refusal("recipe", "show", "mine.yaml", "--trainer", "mock")
    assert (error["code"], message in json.dumps(error)) == ("E_REFUSAL", True), error


AWKWARD = {
    **{f"flow {depth}": ("[" * depth + "]" * depth, "limit of 64 levels") for depth in (64, 2500, 5000, 400_000)},
    "block": ("\n    " + "- " * 400_000, "limit of 64 levels"),
    "keys": ("\n    " + "? " * 400_000, "limit of 64 levels"),
    "flat": ("[" + "1," * 500_000 + "]", "limit of 10,000 keys and values"),
    "base 60": ("1" + ":1" * 50_000, "limit of 200 characters"),
    "alias": ("&a [*a]", "uses a YAML alias"),
    "twice in a list": ("[{a: 1, a: 2}]", "sets a twice"),
    "escape": ('"\\U99999999"', "cannot be read"),
    "tag": ("!!bool maybe", "cannot be read"),
    "bytes": ("!!binary YQ==", "!!binary"),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_value_is_refused_with_its_cause(monte, name):
    value, cause = AWKWARD[name]
    Path("mine.yaml").write_text(f"algorithm: sft\nsettings:\n  own: {value}")
    with bounded():
        assert cause in monte.refusal("recipe", "show", "mine.yaml", "--trainer", "mock")["cause"]


def test_a_date_is_text_and_nesting_may_reach_the_limit(monte):
    deep = "[" * 62 + "]" * 62
    Path("mine.yaml").write_text(f"algorithm: sft\nsettings: {{command: 'true {{job}}', day: 2024-03-01, own: {deep}}}")
    settings = monte.json("recipe", "show", "mine.yaml", "--trainer", "command")["settings"]
    assert (settings["day"], settings["own"]) == ("2024-03-01", json.loads(deep))
