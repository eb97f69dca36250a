import json

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from monte_core.promotion.model_card import model_card
from support.lab import questions, write_rows


@pytest.mark.heavy
def test_the_card_is_one_that_the_hub_reads(own, monte, tmp_path):
    hostile = "<img src=x onerror=alert(1)> | [a](b) *c* _d_ `e`"
    first = own.init().loop(2, "--set", "gain=1")["selected"]
    own.eval("--checkpoint", own.train("--weights-from", first, "--set", f"note={hostile}"))
    own.eval("--claim")
    monte.ok("promote", "x", "--confirm", "x", "--dest", tmp_path / "out")

    card = ModelCard.load(tmp_path / "out" / "README.md")
    (result,) = card.data.eval_results
    assert (result.dataset_name, result.metric_value, card.data.tags) == ("test@1", 0.7, ["monte", "sft"])
    assert result.dataset_revision == monte.json("env", "show", "test")["fingerprint"]
    assert card.data.library_name == "transformers"
    assert card.data.base_model is None, "a folder is no repository of the Hub's"
    assert "scores 0.700, against 0.200 for the base model: a paired gain of +0.500 (95% interval +0.35" in card.text
    assert "| 0 to 20 | sft | command | train@1 | 50 |" in card.text and "| 20 to 30 | sft |" in card.text
    assert str(tmp_path) not in card.content and "question" not in card.content
    rendered = MarkdownIt("commonmark").enable("table").render(card.text)
    assert "&lt;img src=x onerror=alert(1)&gt; | [a](b) *c* _d_ `e`" in rendered

    evidence = json.loads((tmp_path / "out" / "monte-evidence.json").read_text())
    evidence["measurement"] |= {"model": "some-org/some-model", "revision": "0" * 40}
    data = ModelCard(model_card(evidence)).data
    assert (data.base_model, data.base_model_relation) == ("some-org/some-model", "finetune")


def test_the_card_warns_of_exam_prompts_that_were_trained_on_and_of_a_base_that_drifted(own, monte, tmp_path):
    sealed = questions("a rather long sealed", 40)
    monte.ok("env", "add", "--eval", write_rows("sealed.jsonl", sealed), "--as", "test")
    rows = [{"prompt": prompt, "answer": "a"} for prompt in ("another", f"Answer this: {sealed[0]['prompt']}")]
    for name in ("dropped", "kept"):
        monte.ok("dataset", "add", "--from-file", write_rows("rows.jsonl", rows), "--as", name)
    first = own.init().loop(1, "--source", "dropped", "--drop-overlap")["selected"]
    own.eval("--checkpoint", own.train("--weights-from", first, "--source", "kept"))
    own.eval("--claim")
    own.order(skill=10)
    own.eval("--step", 0)
    warned = monte.ok("promote", "x", "--confirm", "x", "--dest", tmp_path / "out").stderr
    for said in (warned, (tmp_path / "out" / "README.md").read_text()):
        assert "the base model scored 1.000 on dev@1 at temperature 0, where its baseline has 0.200" in said
        assert "kept@1: rows hold whole exam prompts inside other text: 1 with test@2, at row 2" in said
        assert "dropped@1: rows hold" not in said
