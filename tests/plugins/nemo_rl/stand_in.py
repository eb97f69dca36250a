"""A stand-in for NeMo RL v0.7.0's scripts. It has their checkpoint layout and resume rules, and trains nothing.

Its "weights" are a JSON list of the rows that were trained on, so a test can read a checkpoint's whole history.
test_checkout.py runs the same plugin code against the real loops. STAND_IN names a fault to act out.
"""

import json
import os
import sys
import time
from pathlib import Path


class Logger:
    def log_metrics(self, metrics, step, prefix="", step_metric=None, step_finished=False):
        print(f"step {step} logged", flush=True)


def main():
    config, fault = json.loads(Path(sys.argv[2]).read_text()), os.environ.get("STAND_IN")
    [algorithm] = {"sft", "dpo", "grpo", "distillation"} & set(config)
    folder, policy = Path(config["checkpointing"]["checkpoint_dir"]), config["policy"]
    rows = [json.loads(line) for line in Path(config["data"]["train"]["data_path"]).read_text().splitlines()]
    weights, step, position = json.loads(Path(policy["model_name"], "model.safetensors").read_text()), 0, 0
    if saved := sorted(folder.glob("step_*"), key=lambda path: int(path.name.removeprefix("step_"))):
        weights = json.loads((saved[-1] / "policy/weights/shard").read_text())
        step = json.loads((saved[-1] / "training_info.json").read_text())["total_steps"]
        position = int((saved[-1] / "train_dataloader.pt").read_text())
    last = config[algorithm]["max_num_steps"] - (fault == "stop early")
    while step < last:
        weights.append(rows[position % len(rows)]["id"])
        step, position = step + 1, position + 1
        if step == last:
            save(folder / f"tmp_step_{step}", config, fault, weights, step, position).rename(folder / f"step_{step}")
        loss = float("nan") if fault == "diverge" else 1 / step
        Logger().log_metrics({"loss": loss, "global_valid_toks": 0 if fault == "mask" else 7}, step, prefix="train")
        if fault == "crash":
            raise RuntimeError("CUDA out of memory")
        if fault == "hang":
            Path(os.environ["STAND_IN_PID"]).write_text(str(os.getpid()))
            time.sleep(600)


def save(step_folder, config, fault, weights, step, position):
    files = {
        "training_info.json": {"total_steps": step},
        "config.yaml": config,
        "train_dataloader.pt": position,
        "policy/weights/shard": weights,
        "policy/tokenizer/tokenizer_config.json": "rewritten by NeMo RL",
    }
    if fault != "no optimizer":
        files["policy/optimizer/shard"] = step
    if config["checkpointing"]["save_consolidated"]:
        consolidated, shard = "policy/weights/model/consolidated", "model.safetensors"
        files[f"{consolidated}/config.json"] = {"dtype": "float32"}
        files[f"{consolidated}/model.safetensors.index.json"] = {"weight_map": {"weight": shard}}
        if fault != "no weights":
            files[f"{consolidated}/{shard}"] = weights
    for name, content in files.items():
        (step_folder / name).parent.mkdir(parents=True, exist_ok=True)
        (step_folder / name).write_text(json.dumps(content))
    return step_folder


def convert():
    flags = dict(flag.split("=", 1) for flag in sys.argv[1:])
    target = Path(flags["--hf-ckpt-path"])
    target.mkdir()
    (target / "pytorch_model.bin").write_text(Path(flags["--dcp-ckpt-path"], "shard").read_text())
