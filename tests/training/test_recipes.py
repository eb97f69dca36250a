"""Recipes, and the estimate that a smoke run gives."""

import json
from pathlib import Path

import pytest
import yaml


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
