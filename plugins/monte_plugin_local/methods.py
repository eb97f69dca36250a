"""TRL's four trainers, fed with monte's token ids, rollouts and rewards.

Each row of TRL's dataset holds only the offset of a source row, in the column that TRL calls `prompt`.
"""

import json
import urllib.error
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs
import torch

from monte_core.api import Job, Json, Refusal
from monte_plugin_local.estimate import ROLLOUTS_PER_SEQUENCE
from monte_plugin_local.examples import Encoder
from monte_plugin_local.generation import generate
from monte_plugin_local.lean_passes import share_prefixes
from monte_plugin_local.models import load_tokenizer, load_weights
from monte_plugin_local.rows import read_row
from monte_plugin_local.sampling import Reply, Sampling
from monte_plugin_local.settings import DpoSettings, GrpoSettings, RolloutSettings, Settings
from monte_plugin_local.tool_calls import read_tool_calls

_GRADES_AT_ONCE = 16


@attrs.frozen(kw_only=True)
class Method:
    job: Job
    settings: Settings
    encoder: Encoder
    dtype: str

    def trainer(self, config: Json, **parts: Any) -> Any:
        """Build TRL's trainer for the algorithm, from the arguments that all its configs and trainers share."""
        if isinstance(self.settings, GrpoSettings):
            return self._grpo(self.settings, config, parts)
        if isinstance(self.settings, RolloutSettings):
            return self._distill(self.settings, config, parts)
        if isinstance(self.settings, DpoSettings):
            return self._dpo(self.settings, config, parts)
        return self._sft(config, parts)

    def _sft(self, config: Json, parts: Json) -> Any:
        from trl.trainer.sft_config import SFTConfig
        from trl.trainer.sft_trainer import DataCollatorForLanguageModeling, SFTTrainer

        args = _on_one_device(SFTConfig(**config, dataset_kwargs={"skip_prepare_dataset": True}))
        return SFTTrainer(args=args, data_collator=self._collator(DataCollatorForLanguageModeling), **parts)

    def _dpo(self, settings: DpoSettings, config: Json, parts: Json) -> Any:
        from trl.trainer.dpo_config import DPOConfig
        from trl.trainer.dpo_trainer import DataCollatorForPreference, DPOTrainer

        class Trainer(DPOTrainer):  # type: ignore[misc]
            def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
                return dataset

        args = _on_one_device(DPOConfig(**config, beta=settings.kl))
        return Trainer(args=args, data_collator=self._collator(DataCollatorForPreference), **parts)

    def _grpo(self, settings: GrpoSettings, config: Json, parts: Json) -> Any:
        from trl.trainer.grpo_config import GRPOConfig
        from trl.trainer.grpo_trainer import GRPOTrainer

        replies: list[Reply] = []

        def grader(prompts: list[str], **_: Any) -> list[float]:
            requests = [self._grade_request(offset, reply) for offset, reply in zip(prompts, replies, strict=True)]
            with ThreadPoolExecutor(_GRADES_AT_ONCE) as pool:
                return list(pool.map(self._reward, requests))

        args = GRPOConfig(
            **config,
            shuffle_dataset=False,
            temperature=settings.temperature,
            num_generations=settings.group_size,
            beta=settings.kl,
        )
        trainer = GRPOTrainer(args=_on_one_device(args), reward_funcs=grader, **parts)

        def roll_out(prompts: list[list[int]], *_: Any) -> tuple[list[list[int]], None, None]:
            replies[:] = self._roll_out(trainer.model, settings, prompts)
            return [reply.ids for reply in replies], None, None

        trainer._tokenize_prompts, trainer._generate_single_turn = self._prompts, roll_out
        return trainer

    def _distill(self, settings: RolloutSettings, config: Json, parts: Json) -> Any:
        from trl.trainer.distillation_config import DistillationConfig
        from trl.trainer.distillation_trainer import DistillationTrainer

        assert self.job.teacher
        teacher = load_weights(self.job.teacher, self.dtype)
        vocabulary = load_tokenizer(self.job.teacher).get_vocab()
        if not self.encoder.chat.tokenizer.get_vocab().items() <= vocabulary.items():
            cause = "the teacher's tokenizer differs from the student's, so their predictions cannot be compared"
            raise Refusal("E_REFUSAL", cause, "--set teacher= a model of the same family")
        share_prefixes(teacher)
        args = DistillationConfig(**config, shuffle_dataset=False, temperature=settings.temperature)
        trainer = DistillationTrainer(args=_on_one_device(args), teacher_model=teacher, **parts)

        def roll_out(prompts: list[list[int]], *_: Any) -> list[list[int]]:
            return [reply.ids for reply in self._roll_out(trainer.model, settings, prompts)]

        trainer._tokenize_prompts, trainer._generate_single_turn = self._prompts, roll_out
        return trainer

    def _parts(self, offset: str) -> list[Json]:
        return self.encoder.encode(read_row(self.job.rows, int(offset))).parts

    def _collator(self, padder: Any) -> Callable[[list[Json]], Any]:
        pad = padder(pad_token_id=self.encoder.chat.stop_ids[0])
        return lambda rows: pad([part for row in rows for part in self._parts(row["prompt"])])

    def _prompts(self, offsets: list[str]) -> tuple[list[list[int]], None, Json]:
        return [self._parts(offset)[0]["prompt_ids"] for offset in offsets], None, {}

    def _roll_out(self, model: Any, settings: RolloutSettings, prompts: list[list[int]]) -> list[Reply]:
        exam = Sampling.of({"max_tokens": settings.max_length, **self.job.sampling})
        replies = []
        for prompt, seed in zip(prompts, torch.randint(2**62, [len(prompts)]).tolist(), strict=True):
            limit = min(settings.reply_tokens(self.job.sampling), self.encoder.max_length - len(prompt))
            sampling = Sampling(max_tokens=limit, temperature=settings.temperature, stop=exam.stop, seed=seed)
            replies.append(Reply(prompt, sampling, quick_draws=True))
        model.eval()
        size = ROLLOUTS_PER_SEQUENCE * settings.micro_batch_size
        for start in range(0, len(replies), size):
            list(generate(model, self.encoder.chat, replies[start : start + size]))
        model.train()
        return replies

    def _grade_request(self, offset: str, reply: Reply) -> Json:
        """The reply as the grader would get it in an eval."""
        row = read_row(self.job.rows, int(offset))
        asked = {"task_id": row["id"], **({"truncated": True} if reply.finish_reason == "length" else {})}
        if row.get("tools") and (message := read_tool_calls(self.encoder.chat, reply.prompt, reply.ids, row["tools"])):
            thinking = f"<think>{message['reasoning_content']}</think>" if "reasoning_content" in message else ""
            return {**asked, "text": thinking + (message.get("content") or ""), "tool_calls": message["tool_calls"]}
        return {**asked, "text": reply.text}

    def _reward(self, graded: Json) -> float:
        assert self.job.grader_url
        body = json.dumps(graded).encode()
        request = urllib.request.Request(self.job.grader_url, body, {"Content-Type": "application/json"})
        try:
            # The grader is monte itself, so no proxy applies. It keeps its own deadline.
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=3600) as response:
                return float(json.load(response)["reward"])
        except OSError as error:
            reason = error.read(300).decode(errors="replace") if isinstance(error, urllib.error.HTTPError) else error
            cause = f"the grader gave no reward for task {graded['task_id']}: {reason}"
            raise Refusal("E_VERIFICATION", cause, f"monte env check {self.job.source.name}") from error


def _on_one_device(args: Any) -> Any:
    # Trainer would otherwise spread a lone process over every GPU it sees, which TRL refuses.
    args._n_gpu = min(args.n_gpu, 1)
    return args
