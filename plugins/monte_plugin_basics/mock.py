"""A simulated learner, for rehearsal and tests.

A model is one number, its skill. Each prompt has a fixed difficulty, and is answered rightly when the skill, nudged
a little for that prompt, is above it.
"""

import asyncio
import contextlib
import hashlib
import json
import math
import time
from collections.abc import AsyncIterator
from pathlib import Path

import attrs

from monte_core.api import Chat, Host, Job, Json, Recipe, Refusal, SourceInfo, StackInfo, TrainerInfo, structure_options

_WEIGHTS = "mock.json"
_BASE = {"skill": 0.3, "noise": 0.0, "lineage": ""}


def _read(model: Path | None) -> Json:
    weights: Json = json.loads((model / _WEIGHTS).read_text()) if model and (model / _WEIGHTS).exists() else _BASE
    return weights


def _uniform(*parts: object) -> float:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:6]) / 2**48


@attrs.frozen(kw_only=True)
class MockStack:
    version: str = "1"
    """Another value makes another cohort."""
    delay: float = 0
    """Seconds for each answer."""

    def describe(self, host: Host) -> StackInfo:
        return StackInfo(cohort={"version": self.version}, mock=True)

    @contextlib.asynccontextmanager
    async def serve(self, model: Path, host: Host) -> AsyncIterator[Chat]:
        weights = _read(model)

        async def chat(request: Json) -> Json:
            await asyncio.sleep(self.delay)
            prompt = request["messages"]
            skill = weights["skill"] + weights["noise"] * (2 * _uniform(prompt, weights["lineage"]) - 1)
            difficulty = _uniform(prompt, request["seed"] if request["temperature"] else None)
            text = request.get("reference") if difficulty < skill else None
            message = {"role": "assistant", "content": text or "I do not know."}
            return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

        yield chat


@attrs.frozen(kw_only=True)
class _Settings:
    gain: float = 0.05
    """The share of the remaining gap that a step closes. 0 learns nothing, and a negative value forgets."""
    noise: float = 0.05
    delay: float = 0
    """Seconds for each step."""
    lr: float = 0.001
    batch_size: int = 8
    max_length: int = 1024
    lora_rank: int = 8
    group_size: int = 4
    kl: float = 0
    seed: int = 0
    teacher: str | None = None


class MockTrainer:
    info = TrainerInfo(mock=True, uses_gpus=False)

    def resolve(self, recipe: Recipe, source: SourceInfo | None) -> Json:
        return attrs.asdict(structure_options(_Settings, recipe.settings, "the trainer mock"))

    def train(self, job: Job, host: Host) -> None:
        settings, before = _Settings(**job.settings), _read(job.resume_from or job.parent)
        if not settings.lr:
            raise Refusal("E_VERIFICATION", "the chunk changed no weights, since lr is 0", "raise --set lr=RATE")
        skill, saved = before["skill"], time.monotonic()
        start = int(job.resume_from.name) if job.resume_from else job.start_step
        with job.metrics.open("a", buffering=1) as metrics:
            for step in range(start + 1, job.end_step + 1):
                time.sleep(settings.delay)
                # The rate scales learning, so that branches differ as real ones would.
                rate = min(settings.gain * math.sqrt(settings.lr / 0.001), 1)
                skill = max(0, skill + (1 - skill) * rate)
                metrics.write(json.dumps({"step": step, "loss": -math.log(max(skill, 1e-3))}) + "\n")
                if job.saves and step < job.end_step and time.monotonic() - saved >= job.save_seconds:
                    with job.saving(step) as folder:
                        (folder / _WEIGHTS).write_text(json.dumps({"skill": skill}))
                    saved = time.monotonic()
        lineage = f"{job.end_step}:{job.seed}"
        (job.output / _WEIGHTS).write_text(json.dumps({"skill": skill, "noise": settings.noise, "lineage": lineage}))
        (job.output / "state").mkdir()
        (job.output / "state" / "optimizer.json").write_text(json.dumps({"step": job.end_step}))
