"""A checkpoint: a merged, servable folder, and in `state/` what the next chunk needs to continue exactly.

transformers' own resuming is not used. It goes on silently without an optimizer file, lets stored settings
override given ones, and can train a step too many. Here each chunk is a new Trainer that is handed three things:
the trained weights, the optimizer's moments and the position in the rows.
"""

import copy
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import peft
import safetensors.torch
import torch

from monte_core.api import Job, Refusal
from monte_plugin_local.models import load_format, load_weights
from monte_plugin_local.multimodal import save_whole
from monte_plugin_local.rounding import share_kept
from monte_plugin_local.trainer import ROUNDING_FILE

ADAPTER, _OPTIMIZER, _POSITION = "adapter.safetensors", "optimizer.pt", "position.json"
_TRAINED = "trained.safetensors"
_TOKENIZER = (
    *("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "tekken.json", "chat_template.jinja", "chat_template.json"),
)


def lora_config(rank: int, but: Sequence[str] = ()) -> Any:
    """Adapt every linear layer, `but` for those inside some modules."""
    excluded = rf"({'|'.join(map(re.escape, but))})(\..*)?" if but else None
    return peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=excluded, task_type="CAUSAL_LM"
    )


def adapts(start: "Parent | Save", modules: Sequence[str]) -> bool:
    """Say whether the adapter that a chunk goes on from has weights inside any of these modules."""
    file = start.folder / _TRAINED if isinstance(start, Save) else start.folder / "state" / ADAPTER
    inside = tuple(f"base_model.model.{module}." for module in modules)
    with safetensors.safe_open(file, "pt") as saved:
        return any(name.startswith(inside) for name in saved.keys())  # noqa: SIM118


@attrs.frozen
class Parent:
    folder: Path
    position: int

    @classmethod
    def of(cls, job: Job, *, lora: bool) -> "Parent | None":
        """The checkpoint that the job continues, or None for a new stage. One with incomplete state is refused."""
        if not (job.resume and job.parent):
            return None
        if lora and job.reference == job.parent:
            raise ValueError("a LoRA adapter continues on the weights that its stage began with, not on merged ones")
        state = job.parent / "state"
        fix = "start a new stage from its weights with --weights-from"
        for name in (_OPTIMIZER, _POSITION, ADAPTER) if lora else (_OPTIMIZER, _POSITION):
            if not (state / name).is_file():
                raise Refusal("E_VERIFICATION", f"the parent checkpoint has no state/{name} to continue from", fix)
        saved = json.loads((state / _POSITION).read_text())
        if saved["step"] != job.start_step:
            raise Refusal("E_VERIFICATION", f"the parent's state is of step {saved['step']}, not {job.start_step}", fix)
        return cls(job.parent, saved["rows"])

    def restore_weights(self, model: Any) -> None:
        if isinstance(model, peft.PeftModel):
            _restore_trained(model, self.folder / "state" / ADAPTER)
        else:
            model.load_state_dict(load_weights(self.folder, "float32").state_dict())

    def restore_optimizer(self, optimizer: Any) -> None:
        _restore_moments(optimizer, self.folder / "state")


@attrs.frozen
class Save:
    """What an interrupted run saved inside the chunk. The position in the rows follows from the step."""

    folder: Path

    @classmethod
    def write(cls, job: Job, step: int, model: Any, optimizer: Any, *, learned: bool) -> None:
        weights = _trained(model)
        # With its two moments, a weight is stored three times. The checkpoint must still fit afterwards.
        if shutil.disk_usage(job.output).free > 6 * sum(weight.nbytes for weight in weights.values()):
            with job.saving(step) as folder:
                safetensors.torch.save_file(weights, folder / _TRAINED)
                torch.save(optimizer.state_dict()["state"], folder / _OPTIMIZER)
                (folder / _POSITION).write_text(json.dumps({"learned": learned}))

    @property
    def step(self) -> int:
        return int(self.folder.name)

    @property
    def learned(self) -> bool:
        return bool(json.loads((self.folder / _POSITION).read_text())["learned"])

    def restore_weights(self, model: Any) -> None:
        _restore_trained(model, self.folder / _TRAINED)

    def restore_optimizer(self, optimizer: Any) -> None:
        _restore_moments(optimizer, self.folder)


class Output:
    """Writes a chunk's checkpoint. Make it before training, since TRL edits the model's configs and tokenizer."""

    def __init__(self, job: Job, model: Any) -> None:
        self._job = job
        self._chat = load_format(job.reference, model)
        self._config, self._generation = copy.deepcopy((model.config, model.generation_config))

    def write(self, model: Any, optimizer: Any, position: int, dtype: str) -> None:
        state = self._job.output / "state"
        state.mkdir(exist_ok=True)
        torch.save(optimizer.state_dict()["state"], state / _OPTIMIZER)
        if dtype == "bfloat16":
            (state / ROUNDING_FILE).write_text(json.dumps({"kept": share_kept(model, self._job.reference)}))
        if isinstance(model, peft.PeftModel):
            safetensors.torch.save_file(_trained(model), state / ADAPTER)
            model = model.merge_and_unload()
        if not all(end.isfinite() for weight in model.parameters() for end in weight.detach().aminmax()):
            raise Refusal("E_VERIFICATION", "training left weights that are not finite", "lower --set lr=RATE")

        model.config = self._config
        save_whole(model, self._job.reference, self._job.output)
        # So that whatever serves the folder stops where monte's eval did.
        self._generation.eos_token_id = self._chat.stop_ids
        self._generation._from_model_config = False
        self._generation.to_json_file(self._job.output / "generation_config.json")
        self._copy_tokenizer()
        (state / _POSITION).write_text(json.dumps({"step": self._job.end_step, "rows": position}))

    def _copy_tokenizer(self) -> None:
        """Copy the files as they are. Saving drops `tokenizer.model` and `legacy`, and so can change the tokens."""
        source, output = self._job.reference, self._job.output
        templates = (path.relative_to(source) for path in source.glob("additional_chat_templates/*"))
        for name in (*_TOKENIZER, *self._chat.tokenizer.vocab_files_names.values(), *templates):
            if (source / name).is_file():
                (output / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(source / name, output / name)


def _restore_trained(model: Any, file: Path) -> None:
    saved = safetensors.torch.load_file(file)
    for name, weight in _trained(model).items():
        weight.copy_(saved[name])


def _restore_moments(optimizer: Any, folder: Path) -> None:
    moments = torch.load(folder / _OPTIMIZER, map_location="cpu", weights_only=True)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})


def _trained(model: Any) -> dict[str, torch.Tensor]:
    return {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
