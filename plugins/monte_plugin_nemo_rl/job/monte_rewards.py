"""A NeMo RL environment of one turn, whose rewards come from monte's grader. Distillation needs one too, ungraded."""

import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ray
import torch
from nemo_rl.environments.interfaces import EnvironmentReturn

CONCURRENCY, DEADLINE = 16, 600


class MonteGrader:
    def __init__(self, config: dict[str, Any]) -> None:
        self.url = json.loads(Path(__file__).with_name("chunk.json").read_text())["grader_url"]

    def step(self, message_logs: list[list[dict[str, str]]], metadata: list[dict[str, str]]) -> Any:
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            rewards = list(pool.map(self.reward, message_logs, metadata))
        return EnvironmentReturn(
            observations=[{"role": "environment", "content": ""} for _ in rewards],
            metadata=metadata,
            next_stop_strings=[None] * len(rewards),
            rewards=torch.tensor(rewards, dtype=torch.float32),
            terminateds=torch.ones(len(rewards), dtype=torch.bool),
            answers=None,
        )

    def reward(self, message_log: list[dict[str, str]], task: dict[str, str]) -> float:
        """Ask monte's grader for a reply's reward. A failed grade ends the run, and is never a zero."""
        if not self.url:
            return 0.0
        body = json.dumps({"task_id": task["task_id"], "text": message_log[-1]["content"]}).encode()
        request = urllib.request.Request(self.url, body, {"Content-Type": "application/json"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=DEADLINE) as response:
                return float(json.load(response)["reward"])
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"Task {task['task_id']} was not graded: {error.read().decode()[:300]}") from None

    def global_post_process_and_metrics(self, batch: Any) -> tuple[Any, dict[str, float]]:
        return batch, {}


Rewards = ray.remote(MonteGrader)
