"""The demo's loop as one plain transformers and TRL script: the peer of benchmarks/demo.py.

It is written to be quick. The model is loaded once and never leaves memory, the adapter is merged for each eval, and
generation is batched and sorted by length. It reads the rows in the demo's order, so the scores should agree.
The last line of its output is the scores, as JSON.
"""

import csv
import json
import os
import re
import tempfile
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import SFTConfig, SFTTrainer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TICKETS = Path(__file__).parents[1] / "plugins/monte_plugin_local/banking77"
SYSTEM = {"role": "system", "content": (TICKETS / "system.txt").read_text()}
BATCH = 16


def read(split):
    with (TICKETS / f"{split}.csv").open(newline="", encoding="utf-8") as file:
        return [([SYSTEM, {"role": "user", "content": row["prompt"]}], row["answer"]) for row in csv.DictReader(file)]


def answers(model, tokenizer, prompts):
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index][-1]["content"]))
    found = {}
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        inputs = tokenizer.apply_chat_template(
            [prompts[index] for index in batch], add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        output = model.generate(**inputs, max_new_tokens=4, do_sample=False, use_cache=True)
        texts = tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        found.update(zip(batch, texts, strict=True))
    return [found[index] for index in range(len(prompts))]


def score(model, tokenizer, split):
    prompts, queues = zip(*read(split), strict=True)
    named = (set(re.findall(r"\w+", text.lower())) & set(queues) for text in answers(model, tokenizer, prompts))
    return sum(found == {queue} for found, queue in zip(named, queues, strict=True)) / len(queues)


def load(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(folder, padding_side="left")


def main(folder):
    model, tokenizer = load(MODEL)
    scores = {"dev": [score(model, tokenizer, "dev")], "test": [score(model, tokenizer, "test")]}

    class ScoreEachChunk(TrainerCallback):
        def on_save(self, *_, model, **__):
            model.merge_adapter()
            scores["dev"].append(score(model.eval(), tokenizer, "dev"))
            model.unmerge_adapter()

    rows = [
        {"prompt": prompt, "completion": [{"role": "assistant", "content": queue}]} for prompt, queue in read("train")
    ]
    # TRL would also train the line break after the end-of-turn token, which monte leaves out.
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "'<|im_end|>' + '\n'", "'<|im_end|>' + ('' if message['role'] == 'assistant' else '\n')"
    )
    trainer = SFTTrainer(
        model,
        SFTConfig(
            folder,
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            learning_rate=1e-3,
            lr_scheduler_type="constant",
            per_device_train_batch_size=8,
            train_sampling_strategy="sequential",
            max_steps=20,
            save_steps=10,
            seed=0,
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=Dataset.from_list(rows).select(np.random.RandomState([0, 0]).permutation(len(rows))[:160]),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"),
        callbacks=[ScoreEachChunk()],
    )
    trainer.train()

    if scores["dev"][1] >= scores["dev"][2]:
        trainer.model.load_adapter(f"{folder}/checkpoint-10", "default")
    best = trainer.model.merge_and_unload().eval()
    scores["test"].append(score(best, tokenizer, "test"))
    best.save_pretrained(f"{folder}/best")
    tokenizer.save_pretrained(f"{folder}/best")
    print(json.dumps(scores))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
