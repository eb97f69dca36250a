import json
from pathlib import Path

import pytest
import yaml


def test_diff_lists_flips_with_both_answers_and_totals_by_label(own):
    own.init().eval()
    own.train()
    own.order(fault="truncate", on="question 2$")
    own.eval()

    diff = own.monte.json("diff", "x/eval@0", "x/eval@10")
    assert [flip["id"] for flip in diff["won"]] == [f"dev-{n}" for n in range(40) if n % 10 in (2, 3, 4)]
    first = diff["won"][0]
    assert (first["prompt"], first["before"]["text"], first["after"]["text"]) == (
        "dev question 2",
        "no idea",
        "label-2",
    )
    [exam] = diff["exams"]
    assert exam["by_label"] == [
        {"label": f"label-{n}", "tasks": 10, "won": won, "lost": 0} for n, won in enumerate([4, 2, 4, 2])
    ]
    assert exam["delta"]["truncated_flips"] == 1

    backwards = own.monte.json("diff", "x/eval@10", "x/eval@0")
    assert (backwards["won"], len(backwards["lost"])) == ([], 12)
    shown = own.monte.ok("diff", "x/eval@0", "x/eval@10").stdout
    assert "1 with a truncated answer" in shown
    assert "test question" not in shown + own.monte.ok("diff", "x/eval@0", "x/eval@0", "--json").stdout
    assert own.monte.refusal("diff", "x/eval@0", "x/train@10")["code"] == "E_REFUSAL"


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


def test_status_shows_labels_and_the_settings_in_which_branches_differ(lab):
    lab.init().eval()
    Path("mine.yaml").write_text("algorithm: sft\ntrainer: mock\nsettings:\n  lr: 1e-4\n  batch_size: 4\n")
    lab.train("--recipe", "mine.yaml", "--label", "slow and steady")
    lab.train("--recipe", "mine.yaml", "--set", "lr=0.002")
    shown = lab.monte.ok("status", "x").stdout
    assert all(text in shown for text in ("lr=0.0001", "lr=0.002", "slow and steady"))
    assert "batch_size" not in shown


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
