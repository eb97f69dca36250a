"""What the real llama-server is asked, and what is checked before it is trusted."""

import json

import psutil
import pytest

from monte_core.api import Refusal
from monte_plugin_local.llama_cpp.agreement import TOOL
from monte_plugin_local.llama_cpp.requests import generation
from monte_plugin_local.llama_cpp.stack import LlamaCpp
from support.lab import wait_for
from support.llama_cpp import build_convertible, llama_server
from support.tiny_model import END_OF_TURN, TEMPLATE

CALL = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'


def replace(folder, old, new):
    """Change the model's files and its GGUF file alike, as if it had been converted so."""
    assert len(old) == len(new)
    for file in folder.iterdir():
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))


def with_template(folder, template):
    """Put a template of at most the old one's length in its place."""
    replace(folder, TEMPLATE, template + "{#" + "-x".ljust(len(TEMPLATE) - len(template) - 4) + "#}")


def text(choice):
    return choice["message"]["content"]


def test_the_server_holds_every_value_that_was_asked_for_and_no_default(gguf):
    asked = {
        "temperature": 0.5,
        "top_k": 7,
        "top_p": 0.75,
        "min_p": 0.25,
        "presence_penalty": 1,
        "frequency_penalty": 2,
    }
    neutral = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0, "presence_penalty": 0, "frequency_penalty": 0}
    always = {"repeat_last_n": 1024, "samplers": ["penalties", "temperature", "min_p", "top_k", "top_p"], "mirostat": 0}

    with llama_server(gguf) as server:

        def held(body):
            return server.post("/completion", {"prompt": "a", "grammar": 'root ::= "a"', **body})["generation_settings"]

        own = held({})
        plain = held(generation({"max_tokens": 3, "seed": 2**32 - 1}, 1024))
        full = held(generation({"max_tokens": 3, "seed": 5, "repetition_penalty": 1.25, "stop": "x", **asked}, 1024))

    assert (own["top_k"], own["temperature"]) == (5, 1.5), "the file's metadata sets the server's defaults"
    assert plain == plain | neutral | always | {"repeat_penalty": 1, "seed": 0, "max_tokens": 3}
    assert full == full | asked | always | {"repeat_penalty": 1.25, "seed": 5, "stop": ["x"]}


def test_sampling_is_the_requests_own_whatever_the_file_and_the_shell_say(served, folder, host, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE", "chatml")
    monkeypatch.setenv("LLAMA_API_KEY", "anything")

    with served(folder) as ask:
        [server] = (child for child in psutil.Process().children() if child.name() == "llama-server")
        assert not [name for name in server.environ() if name.startswith("LLAMA_")]
        assert {one.laddr.ip for one in server.net_connections() if one.status == "LISTEN"} == {"127.0.0.1"}

        greedy = text(ask("Hello", max_tokens=40))
        assert text(ask("Hello", max_tokens=40, repetition_penalty=1)) == greedy
        assert text(ask("Hello", max_tokens=40, repetition_penalty=1.5)) != greedy
        for narrow in ({"top_k": 1}, {"min_p": 1}, {"top_p": 0.0001}):
            assert text(ask("Hello", max_tokens=40, temperature=2, **narrow)) == greedy
        hot = [text(ask("Hello", temperature=2, seed=seed)) for seed in (1, 2, 1)]
        assert hot[0] == hot[2] != hot[1]
        # So hot that every token is as likely. With the temperature applied last, this min_p would leave one.
        assert len({text(ask("Hello", max_tokens=1, temperature=1000, min_p=0.9, seed=n)) for n in range(40)}) > 10

        assert not host.warnings
        ask("Hello", presence_penalty=1), ask("Hello", frequency_penalty=1)
        assert [warning for warning in host.warnings if "count the prompt" in warning] == host.warnings[:1] != []


def test_a_choice_may_be_any_text(served, folder):
    with served(folder) as ask:
        for choice in ('say "no" | "yes"', "a\\nb\\", "two\nlines\t# [x]*", "答案 🙂", "root ::= x"):
            held = {"structured_outputs": {"choice": [choice]}, "max_tokens": 40, "stop": ["o"]}
            assert text(ask("Pick.", **held)) == text(ask("Pick.", tools=[TOOL], **held)) == choice
        either = {"structured_outputs": {"choice": ["left", "right"]}, "temperature": 100}
        assert {text(ask("Pick.", seed=seed, **either)) for seed in range(12)} == {"left", "right"}


def test_a_prompt_too_long_fails_alone_and_a_dead_server_ends_the_run(served, folder):
    with served(folder, context=256) as ask:
        with pytest.raises(RuntimeError, match="HTTP 400"):
            ask("x" * 300)
        assert ask("x" * 200)["finish_reason"] in ("length", "stop")

        [server] = (child for child in psutil.Process().children() if child.name() == "llama-server")
        server.kill()
        wait_for(lambda: server.status() == psutil.STATUS_ZOMBIE and server.num_threads() == 1)
        with pytest.raises(Refusal, match="llama-server exited"):
            ask("x")


def test_a_bos_that_training_never_saw_is_refused(served, folder):
    with_template(folder, TEMPLATE.removeprefix("{{ bos_token }}"))

    with pytest.raises(Refusal) as raised, served(folder):
        pass

    assert raised.value.code == "E_SERVING"
    assert raised.value.cause.startswith("from token 1 of a probe, llama-server reads ['<s>', '<|user|>', 'H'")
    assert "the model's tokenizer has ['<|user|>', 'H'" in raised.value.cause


def test_a_turn_at_whose_end_the_server_would_go_on_is_refused(served, folder):
    replace(folder, END_OF_TURN, "<|fin|>")

    with pytest.raises(Refusal, match=r"does not stop at '<\|fin\|>'"), served(folder):
        pass


def test_new_template_arguments_are_checked_and_the_servers_own_do_not_apply(served, folder):
    turns = "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    opens = "{% if add_generation_prompt %}<|assistant|>{% if enable_thinking %}<think>{% endif %}{% endif %}"
    with_template(
        folder, "{{ bos_token }}{{ date_string or '26 Jul 2024' }}{{ reasoning_effort }}" + turns[15:] + opens
    )
    # The folder's template alone knows this argument.
    with (folder / "chat_template.jinja").open("a") as file:
        file.write("{{ mood }}")

    with served(folder) as ask:
        plain = text(ask("Hello"))
        assert text(ask("Hello", chat_template_kwargs={"enable_thinking": False})) == plain
        assert text(ask("Hello", chat_template_kwargs={"enable_thinking": True})) != plain
        assert text(ask("Hello", reasoning_effort="high")) != plain
        with pytest.raises(Refusal, match=r"reads \[\] where the model's tokenizer has \['s', 'a', 'd'\]"):
            ask("Hello", chat_template_kwargs={"mood": "sad"})


def test_tools_that_the_server_rewrites_are_refused_without_their_text(served, folder):
    tool = {"type": "function", "function": TOOL["function"] | {"zzzz": "sealed"}}

    with served(folder) as ask, pytest.raises(Refusal, match="writes a task's tools otherwise") as raised:
        ask("Hello", tools=[tool])

    assert "z'" not in str(raised.value)
    assert "sealed" not in str(raised.value)


def test_thinking_arrives_in_the_content_and_a_tool_call_is_parsed(served, host, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = build_convertible(tmp_path / "taught")
    model, tokenizer = (kind.from_pretrained(folder) for kind in (AutoModelForCausalLM, AutoTokenizer))
    optimizer, question = torch.optim.Adam(model.parameters(), lr=0.01), [{"role": "user", "content": "Oslo?"}]
    for tools, reply in [(None, "<think>hm</think> yes"), ([TOOL], CALL)] * 40:
        prompt = tokenizer.apply_chat_template(question, tools=tools, add_generation_prompt=True)["input_ids"]
        answer = tokenizer.encode(reply + END_OF_TURN, add_special_tokens=False)
        labels = torch.tensor([[-100] * len(prompt) + answer])
        model(input_ids=torch.tensor([prompt + answer]), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    LlamaCpp().convert(folder, file := host.scratch() / "model-q8_0.gguf", host)
    (folder / file.name).symlink_to(file)

    with served(folder, quant="q8_0") as ask:
        thought, cut, called = ask("Oslo?"), ask("Oslo?", stop=["m<"]), ask("Oslo?", tools=[TOOL], max_tokens=100)

    assert thought["message"] == {"role": "assistant", "content": "<think>hm</think> yes"}
    assert (thought["finish_reason"], text(cut)) == ("stop", "<think>h")
    [call] = called["message"]["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("weather", {"city": "Oslo"})
