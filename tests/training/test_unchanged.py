"""A chunk that changed no weights is no checkpoint."""

import shutil
from pathlib import Path

import pytest

from monte_core.catalog.unchanged import holds_the_same
from support.lab import questions, write_rows

ROWS = Path(__file__).parents[1] / "cases/unchanged-weights/rows.csv"


def test_a_copy_of_the_base_model_or_of_the_parent(tabled, monte, refuses):
    tabled.add([{"answer": "yes"}]).begin(["no"])
    train = ["train", "x", "--recipe", "sft", "--source", "train", "--steps", 1, "--trainer", "table", "--yes", "--set"]
    refuses([*train, "table=base/replies.json", "--from-base"], "E_VERIFICATION", "those of the base model", "lr")
    parent = tabled.cycle(["yes"])["checkpoint"]
    refuses([*train, "table=next/replies.json", "--weights-from", parent], "E_VERIFICATION", f"those of {parent}", "lr")
    assert len(monte.json("status", "x")["checkpoints"]) == 1


def test_a_rehearsal_at_a_rate_of_zero(lab, refuses):
    lab.init().eval()
    refuses(lab.train_args("--set", "lr=0"), "E_VERIFICATION", "changed no weights", "lr")


@pytest.mark.heavy
@pytest.mark.parametrize("settings", [["lr=0"], ["lr=0", "lora_rank=0"], ["lr=1e-30"]])
def test_a_real_model_at_a_rate_of_zero(monte, refuses, tiny, settings):
    monte.ok("dataset", "add", "--from-file", ROWS, "--as", "train")
    for name in ("dev", "test"):
        monte.ok("env", "add", "--eval", write_rows("rows.jsonl", questions(name, 1)), "--as", name)
    monte.ok("experiment", "init", "e", "--model", tiny, "--dev", "dev", "--test", "test", "--max-tokens", 2)
    monte.ok("eval", "e", "--yes")
    train = ["train", "e", "--recipe", "sft", "--source", "train", "--steps", 2, "--from-base", "--yes"]
    refuses([*train, *(word for one in settings for word in ("--set", one))], "E_VERIFICATION", "no weights", "lr")


@pytest.mark.heavy
@pytest.mark.parametrize("before", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("after", ["float32", "bfloat16", "float16"])
def test_weights_are_compared_however_they_are_saved(tmp_path, before, after):
    import torch
    from safetensors.torch import save_file

    noise = torch.Generator().manual_seed(0)
    weights = {name: torch.randn(40, 50, generator=noise).to(getattr(torch, before)) for name in ("a.w", "b.w")}
    for name in ("base", "new"):
        (tmp_path / name).mkdir()
    save_file(weights, tmp_path / "base/model.safetensors")

    def is_the_same():
        for name, weight in weights.items():
            save_file({f"model.{name}": weight.to(getattr(torch, after))}, tmp_path / f"new/{name}.safetensors")
        return holds_the_same(tmp_path / "new", ["a.w.safetensors", "b.w.safetensors", "notes.md"], tmp_path / "base")

    assert is_the_same()
    weights["b.w"][-1, -1] *= 1.02
    assert not is_the_same()


def test_other_files_decide_only_where_no_weights_are_known(tmp_path):
    (base := tmp_path / "base").mkdir()
    for name in ("model.gguf", "prompt.txt"):
        (base / name).write_text("old")
    new = shutil.copytree(base, tmp_path / "new")
    (new / "prompt.txt").write_text("new")
    assert holds_the_same(new, ["model.gguf", "prompt.txt"], base)
    assert not holds_the_same(new, ["prompt.txt"], base)
