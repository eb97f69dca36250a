"""GRPO's rollouts and the few-shot rival's replies, against transformers' own `generate`. About five minutes."""

import json
import os
import time

from measuring import fetch, medians
from monte_plugin_local.chat_format import Prompt
from monte_plugin_local.demo import MODEL, WEATHER
from monte_plugin_local.generation import generate
from monte_plugin_local.models import load_format, load_weights
from monte_plugin_local.sampling import Reply, Sampling

TOKENS = 32
ROWS = [json.loads(line) for line in (WEATHER / "weather.jsonl").read_text().splitlines()]


def conversation(row, examples=()):
    messages = [{"role": "system", "content": (WEATHER / "system.txt").read_text()}]
    for example in examples:
        messages += [
            {"role": "user", "content": example["prompt"]},
            {"role": "assistant", "content": example["answer"]},
        ]
    return [*messages, {"role": "user", "content": row["prompt"]}]


def pair(folder, conversations, temperature):
    from plain_loop import load

    model, (plain, tokenizer) = load_weights(folder, "float32"), load(folder)
    chat = load_format(folder, model)
    replies = [
        Reply(
            chat.prompt_ids(Prompt(one, None, {})),
            Sampling(max_tokens=TOKENS, temperature=temperature, seed=seed),
            quick_draws=True,
        )
        for seed, one in enumerate(conversations)
    ]
    inputs = tokenizer.apply_chat_template(conversations, add_generation_prompt=True, padding=True, return_tensors="pt")
    began = time.perf_counter()
    list(generate(model, chat, replies))
    between = time.perf_counter()
    output = plain.generate(**inputs, max_new_tokens=TOKENS, do_sample=temperature > 0, top_k=0, use_cache=True)
    ours, theirs = between - began, time.perf_counter() - between
    written = output[:, inputs["input_ids"].shape[1] :].tolist()
    equal = sum(reply.ids == ids[: len(reply.ids)] for reply, ids in zip(replies, written, strict=True))
    return {"monte": ours, "plain": theirs, "ratio": ours / theirs, **({} if temperature else {"equal": equal})}


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    folder = fetch(MODEL)
    groups = [conversation(row) for row in ROWS[:8] for _ in range(4)]
    print("rollouts, 8 prompts by 4 samples:", medians(lambda: pair(folder, groups, 1)))
    few_shot = [conversation(row, ROWS[-8:]) for row in ROWS[:32]]
    print("32 prompts after 8 examples:", medians(lambda: pair(folder, few_shot, 0)))
