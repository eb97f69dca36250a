"""Adapters in PEFT's format, in and out, against PEFT itself."""

import json
import shutil
from pathlib import Path

import pytest

from support.lab import write_rows
from support.tiny_model import END_OF_TURN, build_tiny_model

pytestmark = pytest.mark.heavy


def begin(monte, model, *, baseline=False):
    for name in ("train", "dev", "test"):
        rows = write_rows("rows.jsonl", [{"prompt": f"{name} {3**n}", "answer": "yes"} for n in range(12)])
        monte.ok(
            *(("dataset", "add", "--from-file") if name == "train" else ("env", "add", "--eval")), rows, "--as", name
        )
    exams = ["--visible", "dev", "--sealed", "test", "--max-tokens", 4, "--serving", "local"]
    monte.ok("experiment", "init", "e", "--model", model, *exams)
    if baseline:
        monte.ok("eval", "e", "--yes")


def load(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder)


def random_adapter(base, *, model=None, **config):
    """Save an adapter that changes the model in `adapter/`, and return that model."""
    import peft
    import torch

    torch.manual_seed(0)
    adapted = peft.get_peft_model(model or load(base), peft.LoraConfig(task_type="CAUSAL_LM", **config))
    for weight in (one for one in adapted.parameters() if one.requires_grad):
        weight.data += 0.05 * torch.randn_like(weight)
    adapted.save_pretrained("adapter")
    return adapted.eval()


def set_config(**values):
    path = Path("adapter/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def assert_alike(one, other):
    import torch

    ids = torch.arange(10, 60)[None]
    torch.testing.assert_close(one(input_ids=ids).logits, other(input_ids=ids).logits, atol=1e-3, rtol=0)


def newest(monte):
    return monte.json("status", "e")["checkpoints"][-1]["path"]


def claim_and_promote(monte):
    monte.ok("eval", "e", "--yes")
    assert monte.json("eval", "e", "--claim", "--yes")["results"][0]["delta"]["improved"]
    return monte.json("promote", "e", "--confirm", "e", "--dest", "shipped", "--adapter")


def test_a_plain_peft_scripts_adapter_is_imported_claimed_and_promoted(monte, tiny, refuses):
    import peft
    import torch
    from transformers import AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    model = peft.get_peft_model(load(tiny), peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(48):
        turns = [{"role": "user", "content": f"train {3 ** (step % 12)}"}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        reply = tokenizer.encode(f"yes{END_OF_TURN}", add_special_tokens=False)
        labels = torch.tensor([[-100] * len(prompt) + reply])
        model(input_ids=torch.tensor([prompt + reply]), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained("adapter")

    begin(monte, tiny, baseline=True)
    assert monte.json("import", "e", "adapter", "--trained-on", "train", "--yes")["warnings"] == []
    assert claim_and_promote(monte)["adapter"]
    assert_alike(load("shipped"), model)
    weights = "adapter/adapter_model.safetensors"
    assert Path("shipped", weights).read_bytes() == Path(weights).read_bytes()
    assert [reply["text"] for reply in monte.json("ask", "shipped", "train 9")["replies"]][1] == "yes"
    refuses(["compare", tiny, "adapter", "--exam", "dev", "--yes"], "E_REFUSAL", "is an adapter", "monte import")


def test_the_promoted_adapter_on_its_pinned_base_is_the_promoted_model(monte, tiny_on_the_hub, refuses):
    import peft

    begin(monte, tiny_on_the_hub, baseline=True)
    train = ["train", "e", "--recipe", "sft", "--source", "train", "--steps", 12, "--set", "lr=0.01", "--yes"]
    monte.ok(*train, "--parent", monte.json(*train, "--from-base")["checkpoint"])
    claim_and_promote(monte)
    config = json.loads(Path("shipped/adapter/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (tiny_on_the_hub, "1" * 40)
    assert "q_proj" in config["target_modules"]
    assert_alike(peft.AutoPeftModelForCausalLM.from_pretrained("shipped/adapter"), load("shipped"))
    Path("shipped/adapter/adapter_model.safetensors").write_bytes(b"")
    refuses("verify shipped", "E_VERIFICATION", "adapter/adapter_model.safetensors has changed", "promote")


@pytest.mark.parametrize(
    "config",
    [
        {"target_modules": ["q_proj"], "use_dora": True, "use_rslora": True},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore")
def test_merging_keeps_what_the_adapter_computes_where_embeddings_are_tied(monte, tiny, config):
    model = load(shutil.copytree(tiny, "tied"))
    model.config.tie_word_embeddings, model.lm_head.weight = True, model.model.embed_tokens.weight
    model.save_pretrained("tied")
    adapted = random_adapter(Path("tied").absolute(), **config)
    begin(monte, "tied")
    monte.ok("import", "e", "adapter", "--yes")
    assert_alike(merged := load(newest(monte)), adapted)
    assert merged.config.tie_word_embeddings == ("use_dora" in config or "ensure_weight_tying" in config)


@pytest.mark.filterwarnings("ignore")
def test_added_tokens_come_with_the_adapters_tokenizer(monte, tiny):
    from transformers import AutoTokenizer

    model, tokenizer = load(tiny), AutoTokenizer.from_pretrained(tiny)
    tokenizer.add_tokens(["<new>"])
    model.resize_token_embeddings(len(tokenizer))
    adapted = random_adapter(tiny, model=model, target_modules=["q_proj"])
    tokenizer.save_pretrained("adapter")
    begin(monte, tiny)
    monte.ok("import", "e", "adapter", "--yes")
    assert_alike(load(newest(monte)), adapted)
    assert len(AutoTokenizer.from_pretrained(newest(monte))) == len(tokenizer)


def test_an_adapter_for_another_base_is_refused(monte, tiny, tiny_on_the_hub, tmp_path, refuses):
    random_adapter(tiny, target_modules=["q_proj"])
    begin(monte, tiny_on_the_hub)
    lookalike = build_tiny_model(tmp_path / "other/tiny", seed=1)
    cached = "/far/hub/models--acme--tiny/snapshots/"
    for base, revision in [
        ("acme/tiny-v2", None),
        ("acme/tiny", "2" * 40),
        (cached + "2" * 40, None),
        (lookalike, None),
    ]:
        set_config(base_model_name_or_path=str(base), revision=revision)
        refuses("import e adapter --yes", "E_REFUSAL", "the adapter was trained on", "base_model_name_or_path")
    doubts = {
        "acme/tiny": False,
        cached + "1" * 40: False,
        tiny: False,
        "unsloth/Tiny-bnb-4bit": True,
        "/far/tiny": True,
    }
    for base, doubted in doubts.items():
        set_config(base_model_name_or_path=str(base), revision=None)
        result = monte("import", "e", "adapter")
        assert (result.exit, "is taken to be" in result.stderr) == (7, doubted)


def test_an_adapter_whose_weights_would_go_unused_is_refused(monte, tiny, refuses):
    import peft
    from safetensors.torch import load_file, save_file

    begin(monte, tiny)
    random_adapter(tiny, target_modules=["q_proj", "v_proj"])
    file, importing = "adapter/adapter_model.safetensors", "import e adapter --yes"
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    set_config(target_modules=["q_proj"])
    refuses(importing, "E_REFUSAL", "4 of the adapter's 8 weights would go unused", "target_modules")
    set_config(target_modules=["q_proj", "v_proj", "k_proj"])
    refuses(importing, "E_REFUSAL", "lacks 4 of the weights", "save it again")
    set_config(target_modules=["q_proj", "v_proj"], r=4)
    refuses(importing, "E_REFUSAL", "does not fit the base model", "trained on")
    set_config(r=8)
    save_file({name.replace("model.layers", "language_model.layers"): one for name, one in weights.items()}, file)
    refuses(importing, "E_REFUSAL", "8 of the adapter's 8 weights would go unused", "class of model")
    save_file({name: one * 0 for name, one in weights.items()}, file)
    refuses(importing, "E_VERIFICATION", "changes no weights", "trainer saved")
    peft.get_peft_model(
        load(tiny), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    ).save_pretrained("adapter")
    refuses(importing, "E_REFUSAL", "cannot be merged", "LoRA")
    assert monte.json("status", "e")["checkpoints"] == []
