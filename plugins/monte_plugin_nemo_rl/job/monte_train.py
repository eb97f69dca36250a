"""Run NeMo RL's own example script, with monte's rows, rewards and metrics plugged in."""

import importlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nemo_rl.data.utils
from nemo_rl.data.processors import register_processor
from nemo_rl.distributed.ray_actor_environment_registry import ACTOR_ENVIRONMENT_REGISTRY
from nemo_rl.environments.utils import register_env
from nemo_rl.utils.config import register_omegaconf_resolvers
from nemo_rl.utils.logger import Logger

if TYPE_CHECKING:
    from monte_plugin_nemo_rl.job import monte_rows
else:
    import monte_rows

HERE = Path(__file__).parent
REWARDS = "monte_rewards.Rewards"
METRICS = {name: name for name in ("loss", "reward", "accuracy", "grad_norm", "lr")}
METRICS |= {"kl_penalty": "kl", "global_valid_toks": "tokens"}


def copy_metrics(chunk: dict[str, Any]) -> None:
    log_metrics = Logger.log_metrics

    def log_twice(self: Any, metrics: dict[str, Any], step: int, prefix: str = "", *args: Any, **kwargs: Any) -> None:
        if prefix == "train" and "loss" in metrics:
            line = {ours: float(metrics[theirs]) for theirs, ours in METRICS.items() if theirs in metrics}
            with Path(chunk["metrics"]).open("a") as file:
                file.write(json.dumps({"step": chunk["stage_start"] + step, **line}) + "\n")
        log_metrics(self, metrics, step, prefix, *args, **kwargs)

    Logger.log_metrics = log_twice


def plug_in(chunk: dict[str, Any]) -> None:
    copy_metrics(chunk)
    register_processor("monte_sft", monte_rows.sft)
    register_processor("monte_prompt", monte_rows.prompt)
    nemo_rl.data.utils.preference_preprocessor = monte_rows.preference  # DPO has no registry.
    register_env("monte", REWARDS)
    ACTOR_ENVIRONMENT_REGISTRY[REWARDS] = sys.executable
    register_omegaconf_resolvers()


if __name__ == "__main__":
    chunk = json.loads((HERE / "chunk.json").read_text())
    plug_in(chunk)
    script = Path(chunk["script"]).absolute()
    sys.path.insert(0, str(script.parent))
    sys.argv = [str(script), "--config", str(HERE / "config.json")]
    importlib.import_module(script.stem).main()
