"""The model card's section on how to ask the model as the exam did."""

from collections.abc import Iterator

from monte_core.api import Json
from monte_core.evidence.chat_rules import ChatRules, template_arguments, with_switch
from monte_core.promotion.evidence_file import claim_plan
from monte_core.promotion.markdown import text
from monte_core.tables.prompts import SYSTEM_FILE

_SNIPPET = """\
```python
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

folder = Path(".")  # This folder.
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)


def answer(request):
    messages = [{system}{{"role": "user", "content": {joined}request}}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt"{template})
    output = model.generate(**inputs, {sampling})
    return tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


print(answer("Put a request here."))
```"""
_SYSTEM = f'(folder / "{SYSTEM_FILE}").read_text("utf-8")'


def usage(evidence: Json) -> Iterator[str]:
    """Yield the section's paragraphs. Only a transformers folder gets code."""
    has_system, loads = "system" in evidence, "config.json" in evidence["files"]
    if has_system or loads or "converted" in evidence:
        yield "## Use"
    chat = evidence["measurement"].get("chat") or {}
    joins = chat.get("joins_system")
    if has_system:
        yield f"The exam's system prompt is in `{SYSTEM_FILE}`. The scores hold only with it."
    if has_system and joins:
        yield "The chat template has no system role, so that text and an empty line open the first user turn."
    if converted := evidence.get("converted"):
        yield converted["usage"]
    if "adapter" in evidence:
        base = text(evidence["measurement"]["model_label"])
        yield (
            f"`adapter/` holds the LoRA adapter for {base}, in PEFT's format. Use it with this folder's tokenizer. "
            "The scores are of the merged weights, which an adapter at run time matches only up to rounding."
        )
    if loads and converted:
        yield "With transformers, on the unquantised weights:"
    if loads:
        sampling = claim_plan(evidence)["exams"][0]["sampling"]
        template = template_arguments(with_switch(ChatRules(switched=chat.get("switched", False)), sampling))
        yield _SNIPPET.format(
            system=f'{{"role": "system", "content": {_SYSTEM}}}, ' if has_system and not joins else "",
            joined=f'{_SYSTEM} + "\\n\\n" + ' if has_system and joins else "",
            template=f", **{template!r}" if template else "",
            sampling=", ".join(_arguments(sampling)),
        )


def _arguments(sampling: Json) -> Iterator[str]:
    """Spell the exam's sampling for `generate`, which would otherwise use the model's own defaults."""
    yield f"max_new_tokens={sampling['max_tokens']}, do_sample={bool(sampling['temperature'])}"
    yield f"repetition_penalty={float(sampling.get('repetition_penalty') or 1)}"
    if sampling["temperature"]:
        yield f"temperature={float(sampling['temperature'])}, top_p={float(sampling['top_p'])}"
        yield f"top_k={max(sampling.get('top_k') or 0, 0)}, min_p={sampling.get('min_p')}"
    if sampling.get("stop"):
        yield f"stop_strings={sampling['stop']!r}, tokenizer=tokenizer"
