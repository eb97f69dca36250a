"""Run by NeMo RL's interpreter on staged chunk folders: its own loader, schema and dataset class read each one."""

import importlib
import json
import sys
from pathlib import Path

from nemo_rl.data.datasets import load_preference_dataset, load_response_dataset
from nemo_rl.utils.config import load_config
from omegaconf import OmegaConf

folders = [Path(folder) for folder in sys.argv[1:]]
sys.path.insert(0, str(folders[0]))
importlib.import_module("monte_train").plug_in(json.loads((folders[0] / "chunk.json").read_text()))
for folder in folders:
    config = OmegaConf.to_container(load_config(folder / "config.json"), resolve=True)
    [algorithm] = {"sft", "dpo", "grpo", "distillation"} & set(config)
    master = importlib.import_module(f"nemo_rl.algorithms.{algorithm}").MasterConfig(**config)
    load = load_preference_dataset if algorithm == "dpo" else load_response_dataset
    loaded = {"rows": len(load(master.data["train"]).dataset), "config": master.model_dump()}
    (folder / "loaded.json").write_text(json.dumps(loaded))
