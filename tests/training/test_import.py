"""`import`, of whole models. tests/plugins/local/test_adapters.py has the adapters."""

import json
from pathlib import Path

import pytest

from support.lab import write_rows

CONFIG = {"model_type": "llama", "hidden_size": 64}
TEMPLATE = "{% for turn in messages %}<{{ turn.role }}>{{ turn.content }}{% endfor %}<assistant>"


@pytest.fixture
def begun(tabled):
    tabled.add([{"answer": "yes"}] * 40).begin(["no"] * 40)
    tabled.model("theirs", ["yes"] * 40)
    return tabled


def save(folder, **files):
    for name, content in files.items():
        path = Path(folder, name.replace("__", "/").replace("_json", ".json").replace("_pt", ".pt"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def as_transformers(lab, *flags):
    """Begin an experiment on a base model that has a config, a tokenizer and a template."""
    save("base", config_json=CONFIG, tokenizer_config_json={"chat_template": TEMPLATE}, tokenizer_json={"v": 1})
    Path("base/tokenizer.model").write_text("pieces")
    lab.add([{"answer": "yes"}] * 10).begin(["no"] * 10, *flags)
    lab.model("theirs", ["yes"] * 10)


def files_of(monte):
    folder = Path(monte.json("status", "x")["checkpoints"][-1]["path"])
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_an_import_is_scored_claimed_and_promoted_and_says_that_its_data_is_unknown(begun, monte, refuses):
    refuses("import x theirs", "E_CONFIRM", "launch?", "--yes")
    run = monte.json("import", "x", "theirs", "--yes")
    assert (run["kind"], run["checkpoint"]) == ("train", f"{run['id']}/1")
    assert "training data is unknown" in run["warnings"][0]
    assert monte.json("status", "x")["next"] == f"monte eval x --checkpoint {run['checkpoint']}"
    begun.model("theirs", ["changed since"] * 40)
    assert monte.json("eval", "x", "--yes")["results"][0]["score"] == 1
    begun.claim()
    assert "its training data is unknown" in begun.promote().stdout
    assert json.loads(Path("x-model/monte-evidence.json").read_text())["training_data"] == "unknown"
    assert "**The training data is unknown.**" in Path("x-model/README.md").read_text()
    monte.ok("report", "x", "--out", "report.html")
    assert "Its training data is unknown" in Path("report.html").read_text()
    monte.ok("fsck")
    refuses("import x theirs --yes", "E_REFUSAL", "has spent its claim", "init")
    refuses("promote x --confirm x --dest d --adapter", "E_REFUSAL", "imported as a whole model", "drop --adapter")


def test_trained_on_is_checked_against_every_exam(begun, monte, refuses):
    rows = write_rows("leaky.jsonl", [{"prompt": "other", "answer": "a"}, {"prompt": "Test 3", "answer": "a"}])
    monte.ok("dataset", "add", "--from-file", rows, "--as", "leaky")
    refuses("import x theirs --trained-on leaky --yes", "E_REFUSAL", "1 with test@1, at row 2", "train it again")
    run = monte.json("import", "x", "theirs", "--trained-on", "train", "--steps", 300, "--yes")
    assert (run["step"], run["plan"]["source"], run["plan"]["rows"], run["warnings"]) == (300, "train@1", 40, [])
    monte.ok("eval", "x", "--step", 300, "--yes")
    begun.claim()
    begun.promote()
    assert monte.json("verify", "x-model")["training_data"] == "checked"
    assert "| 0 to 300 | unknown | imported: theirs (folder " in Path("x-model/README.md").read_text()


def test_a_stage_on_top_of_an_import_inherits_what_is_unknown(begun, monte, refuses):
    imported = monte.json("import", "x", "theirs", "--yes")["checkpoint"]
    assert "imported before" in monte.ok("import", "x", "theirs", "--yes").stderr
    table = begun.model("next", ["yes"] * 39) / "replies.json"
    train = f"train x --recipe sft --source train --steps 1 --trainer table --set table={table} --yes"
    refuses(f"{train} --parent {imported}", "E_REFUSAL", "no optimizer to continue", "--weights-from")
    monte.ok("eval", "x", "--checkpoint", monte.json(*train.split(), "--weights-from", imported)["checkpoint"], "--yes")
    begun.claim()
    begun.promote()
    assert monte.json("verify", "x-model")["training_data"] == "unknown"
    refuses("promote x --confirm x --dest d --adapter", "E_REFUSAL", f"began from {imported}", "drop --adapter")


def test_what_is_no_new_model_is_refused(begun, monte, refuses):
    refuses("import x base --yes", "E_VERIFICATION", "changes no weights", "check what the trainer saved")
    assert not list(monte.root.glob("experiments/x/runs/*/checkpoints"))
    refuses("import x ./absent --yes", "E_NOT_FOUND", "not a model folder", "OWNER/NAME")
    refuses("import x theirs --trained-on nope --yes", "E_NOT_FOUND", "nope", "train")
    monte.ok("experiment", "init", "m", "--model", "a/b", "--dev", "dev", "--test", "test", "--serving", "mock")
    refuses("import m theirs --yes", "E_REFUSAL", "mock experiment", "real")
    monte.ok("envelope", "create", "x", "--hours", 1, "--yes")
    assert monte.refusal("import", "x", "theirs", "--yes")["code"] == "E_ENVELOPE"


def test_only_the_model_is_taken_from_a_trainers_output(tabled, monte, refuses):
    as_transformers(tabled)
    save("theirs", **{"checkpoint-9__config_json": CONFIG})
    refuses("import x theirs --yes", "E_REFUSAL", "holds neither", "theirs/checkpoint-9")
    save("theirs", config_json={**CONFIG, "hidden_size": 96})
    refuses("import x theirs --yes", "E_REFUSAL", "its hidden_size is 96, and the base model's is 64", "monte compare")
    save("theirs", config_json=CONFIG, optimizer_pt="big", trainer_state_json={"global_step": 120}, **{"old.gguf": "x"})
    assert monte.json("import", "x", "theirs", "--yes")["step"] == 120
    assert set(files_of(monte)) == {
        "config.json",
        "replies.json",
        "tokenizer.json",
        "tokenizer.model",
        "tokenizer_config.json",
    }


def test_another_chat_template_is_kept_with_a_warning_unless_it_would_be_misread(tabled, monte, refuses):
    as_transformers(tabled)
    for template, cause in [(f"{TEMPLATE}<think>", "thinking"), ("{{ messages[-1].content }}", "a system prompt")]:
        save("theirs", config_json=CONFIG, tokenizer_config_json={"chat_template": template})
        refuses("import x theirs --yes", "E_REFUSAL", f"treats {cause} otherwise", "--chat-template")
    save("theirs", tokenizer_config_json={"chat_template": f"{{# The same. #}}{TEMPLATE}"})
    assert "template" not in monte.ok("import", "x", "theirs", "--yes").stderr
    save("theirs", tokenizer_config_json={"chat_template": f"Hello. {TEMPLATE}"})
    assert "may come from the template" in monte.ok("import", "x", "theirs", "--yes").stderr
    assert "Hello." in files_of(monte)["tokenizer_config.json"]
    assert (files_of(monte)["tokenizer.model"], "tokenizer.json" in files_of(monte)) == ("pieces", False)


def test_the_template_given_at_init_replaces_the_imports(tabled, monte):
    Path("given.jinja").write_text(f"Given. {TEMPLATE}")
    as_transformers(tabled, "--chat-template", "given.jinja")
    save("theirs", config_json=CONFIG, tokenizer_config_json={"chat_template": TEMPLATE})
    assert "replaced by the one given at init" in monte.ok("import", "x", "theirs", "--yes").stderr
    assert files_of(monte)["chat_template.jinja"].startswith("Given.")
