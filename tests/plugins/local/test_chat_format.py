import re
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monte_core.api import Refusal
from monte_plugin_local.chat_format import ChatFormat, Prompt
from monte_plugin_local.examples import NO_LOSS, Encoder
from support.tiny_model import BOS, END_OF_TURN, EOS, build_tiny_tokenizer

pytestmark = pytest.mark.heavy

TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}]
CALL = {"id": "call00000", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
# Published templates, as TRL ships them, and the token that ends a turn in each.
PUBLISHED = {
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_5_think": "<|im_end|>",
    "llama3_1": "<|eot_id|>",
    "gemma3": "<end_of_turn>",
    "phi3": "<|end|>",
    "mistral_v3": EOS,
    "deepseek_r1_distill": "<｜end▁of▁sentence｜>",
}


def turns(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def published(name):
    template = (files("trl") / "chat_templates" / f"{name}.jinja").read_text()
    tokenizer = build_tiny_tokenizer(template)
    tokenizer.add_tokens(sorted(set(re.findall(r"<[|｜][\w▁]+[|｜]>|<\w+_of_turn>", template))), special_tokens=True)
    return ChatFormat(tokenizer)


def encode(chat, row, algorithm="sft", max_length=2000, sampling=None):
    encoder = Encoder(chat=chat, algorithm=algorithm, max_length=max_length, sampling=sampling or {})
    return encoder.encode({"id": "row", **row})


def lessons(chat, example):
    """Each run of tokens that carries loss: the ids before it, and its text."""
    found = []
    for part in example.parts:
        marks = "".join("-" if label == NO_LOSS else "x" for label in part["labels"])
        for run in re.finditer("x+", marks):
            assert part["labels"][run.start() : run.end()] == part["input_ids"][run.start() : run.end()]
            found.append((part["input_ids"][: run.start()], chat.tokenizer.decode(part["labels"][slice(*run.span())])))
    return found


@pytest.fixture(scope="module")
def chat():
    return ChatFormat(build_tiny_tokenizer())


def test_loss_falls_on_every_assistant_turn_and_its_end_and_nothing_else(chat):
    example = encode(chat, {"messages": turns("one", "first", "two", "second")})

    assert len(example.parts) == 1
    assert [text for _, text in lessons(chat, example)] == [f"first{END_OF_TURN}", f"second{END_OF_TURN}"]
    assert chat.tokenizer.decode(example.parts[0]["input_ids"]).count(BOS) == 1


@pytest.mark.parametrize(("name", "end"), PUBLISHED.items())
def test_with_published_templates_each_turn_follows_evals_prompt(name, end):
    chat, messages = published(name), turns("one", "first", "two", "second")

    taught = lessons(chat, encode(chat, {"messages": messages}))

    assert [ids for ids, _ in taught] == [
        chat.tokenizer.apply_chat_template(messages[:length], add_generation_prompt=True)["input_ids"]
        for length in (1, 3)
    ]
    assert f"first{end}" in taught[0][1]
    assert f"second{end}" in taught[1][1]
    assert chat.tokenizer.convert_tokens_to_ids(end) in chat.stop_ids


def test_the_exams_template_arguments_shape_training_prompts():
    chat, sampling = published("qwen3"), {"chat_template_kwargs": {"enable_thinking": False}}

    [(prompt, text)] = lessons(chat, encode(chat, {"messages": turns("one", "first")}, sampling=sampling))

    assert chat.tokenizer.decode(prompt).endswith("<think>\n\n</think>\n\n")
    assert text == "first<|im_end|>"


@settings(max_examples=60)
@given(question=st.text("yesno \né中", max_size=8), answer=st.text("yesno \né中", max_size=8))
def test_a_merge_across_the_boundary_changes_neither_prompt_nor_answer(question, answer):
    # Nothing but a line break ends this prompt, and the tokenizer merges two of them.
    template = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|end|>{% endfor %}"
    chat = ChatFormat(build_tiny_tokenizer(template + "{% if add_generation_prompt %}assistant:\n{% endif %}"))

    [(prompt, text)] = lessons(chat, encode(chat, {"messages": turns(question, answer)}))

    assert prompt == chat.prompt_ids(Prompt(turns(question)))
    assert text == answer + END_OF_TURN


def test_a_template_that_marks_no_end_is_taught_eos():
    chat = ChatFormat(build_tiny_tokenizer("{% for m in messages %}{{ m.content }};{% endfor %}"))

    assert lessons(chat, encode(chat, {"messages": turns("q", "a")}))[0][1] == f"a;{EOS}"


def test_tool_calls_are_taught_and_tool_results_are_not(chat):
    messages = [
        *turns("sum?"),
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "7"},
        {"role": "assistant", "content": "seven"},
    ]

    assert [text for _, text in lessons(chat, encode(chat, {"messages": messages, "tools": TOOLS}))] == [
        f'<tool_call>{{"name": "add", "arguments": {{"a": 1}}}}</tool_call>{END_OF_TURN}',
        f"seven{END_OF_TURN}",
    ]


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_5_think", "llama3_1"])
def test_a_call_written_by_a_published_template_is_read_back(name):
    from monte_plugin_local.tool_calls import read_tool_calls

    chat = published(name)
    tools = [
        {"type": "function", "function": {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}}}
    ]
    prompt = Prompt(turns("sum?"), tools)

    call = chat.turn_ids(prompt, {"role": "assistant", "tool_calls": [CALL]})
    words = chat.turn_ids(prompt, {"role": "assistant", "content": "seven"})

    assert read_tool_calls(chat, *call, tools)["tool_calls"] == [CALL]
    assert read_tool_calls(chat, *words, tools) is None


@pytest.mark.parametrize("body", ["{", "[]", '{"arguments": {}}', '{"name": 1}'])
def test_a_malformed_call_stays_text(chat, body):
    from monte_plugin_local.tool_calls import read_tool_calls

    reply = chat.tokenizer.encode(f"<tool_call>{body}</tool_call>", add_special_tokens=False)

    assert read_tool_calls(chat, [0], reply, TOOLS) is None


def test_rows_with_tools_are_refused_where_the_template_would_drop_them():
    with pytest.raises(Refusal, match="row row does not fit the model: the model's chat template ignores tools"):
        encode(published("phi3"), {"messages": turns("q", "a"), "tools": TOOLS})


def test_thinking_tags_survive_decoding_even_as_special_tokens():
    tokenizer = build_tiny_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)

    assert ChatFormat(tokenizer).text(tokenizer.encode("<think>a</think>b , c<|end|>")) == "<think>a</think>b , c"


def test_the_length_limit_at_its_edges(chat):
    row = {"messages": turns("q", "abc")}
    pair = {"messages": turns("q"), "chosen": "abc", "rejected": "abd"}
    prompt = len(chat.prompt_ids(Prompt(turns("q"))))

    assert not encode(chat, row, max_length=prompt).parts
    assert lessons(chat, encode(chat, row, max_length=prompt + 1))[0][1] == "a"
    assert encode(chat, row, max_length=prompt + 3).cut
    assert not encode(chat, row, max_length=prompt + 4).cut
    assert not encode(chat, pair, "dpo", prompt + 2).parts
    assert encode(chat, pair, "dpo", prompt + 3).parts
    assert not encode(chat, pair, "grpo", prompt).parts
    assert encode(chat, pair, "grpo", prompt + 1).parts
