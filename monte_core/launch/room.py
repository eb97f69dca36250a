"""Whether a launch has room, on the GPUs and on the disk.

A refusal rests on the least that the launch can need, and a warning on what it is likely to need. A setting is offered
as the fix only once the trainer's estimate with it has been found to fit.

A plan estimates the memory for each GPU and the disk for all its cycles, from the headers of the model's safetensors.
The estimate depends on the machine, and is outside the plan's hash. monte refuses where the machine cannot hold the
weights, gradients and optimizer, or the checkpoints that must exist at once. It warns where long rows or a whole loop
may not fit. The GPUs of a Ray or Slurm job cannot be seen from here, so their memory is shown and not checked.
"""

import contextlib
import math
import os
import shutil
from collections.abc import Collection, Iterator
from typing import Literal

import attrs

from monte_core import views
from monte_core.api import CanEstimate, Json, Needs, Recipe, Refusal, visible_gpus
from monte_core.context import Context
from monte_core.tables.cells import as_text
from monte_core.training.interrupted import finished_checkpoint
from monte_core.training.plan import PreparedChunk


def estimate_view(chunks: Collection[PreparedChunk], disk_bytes: int) -> views.Estimate | None:
    if not (known := [chunk.estimate for chunk in chunks if chunk.estimate]):
        return None
    return {
        "gpu_bytes": max(one.gpu_bytes for one in known),
        "least_gpu_bytes": max(one.least_gpu_bytes for one in known),
        "disk_bytes": disk_bytes,
    }


def trains_here(chunk: PreparedChunk) -> bool:
    """Say whether an estimated chunk would train from this machine. A plan may be for a box that is not yet rented."""
    opened = chunk.opened
    adopts = finished_checkpoint(opened.context.ledger, opened.history, chunk.plan)
    return not (chunk.request.remote or adopts)


def require_gpu_memory(chunk: PreparedChunk, tried: Collection[str] = ()) -> None:
    """Refuse a chunk that this machine's GPUs cannot hold. `tried` names the settings that a sweep varies."""
    if (needs := chunk.estimate) and needs.least_gpu_bytes > (memory := _memory(chunk, needs)):
        least = _gb(needs.least_gpu_bytes)
        cause = f"{_title(chunk)} needs at least {least} on each GPU, and the GPU has {_gb(memory)}"
        raise Refusal("E_PREFLIGHT", cause, _gpu_fix(chunk, needs, tried))


def gpu_warnings(chunk: PreparedChunk, tried: Collection[str] = ()) -> Iterator[str]:
    if (needs := chunk.estimate) and needs.gpu_bytes > (memory := _memory(chunk, needs)):
        likely = f"{_title(chunk)} is likely to need {_gb(needs.gpu_bytes)} on each GPU, and the GPU has {_gb(memory)}"
        yield f"{likely}; if memory runs out, {_gpu_fix(chunk, needs, tried)}"


def _memory(chunk: PreparedChunk, needs: Needs) -> float:
    """Return the memory of the smallest GPU that a job would take. One that cannot be seen from here sets no limit."""
    if chunk.gpus == 0 or not trains_here(chunk):
        return math.inf
    return min((gpu.total_bytes for gpu in (visible_gpus() or [])[: needs.gpus] if gpu.total_bytes), default=math.inf)


def _gpu_fix(chunk: PreparedChunk, needs: Needs, tried: Collection[str]) -> str:
    more = range((needs.gpus or 0) + 1, len(visible_gpus() or []) + 1) if needs.gpus else ()
    for changes in ({}, *needs.lighter):
        for gpus in (None, *more):
            if (other := _with(chunk, changes, gpus)) and other.gpu_bytes <= _memory(chunk, other):
                return f"{_flags(chunk, changes, gpus, tried)}, which needs about {_gb(other.gpu_bytes)}"
    return f"train on GPUs that have {_gb(needs.gpu_bytes)} each, or start an experiment with a smaller model"


def _with(chunk: PreparedChunk, changes: Json, gpus: int | None = None) -> Needs | None:
    """Estimate the chunk with other settings or more GPUs, or return None if the trainer refuses those."""
    assert isinstance(chunk.trainer, CanEstimate)
    asked = chunk.chunk
    with contextlib.suppress(Refusal):
        recipe = Recipe(algorithm=asked.algorithm, settings=asked.settings | changes)
        launcher = attrs.evolve(asked.launcher, gpus_per_node=gpus or asked.launcher.gpus_per_node)
        other = attrs.evolve(asked, settings=chunk.trainer.resolve(recipe, asked.source), launcher=launcher)
        return chunk.trainer.estimate(other, chunk.sizes)
    return None


def _flags(chunk: PreparedChunk, changes: Json, gpus: int | None, tried: Collection[str]) -> str:
    flags = [f"--set {key}={as_text(value)}" for key, value in changes.items()]
    flags += [f"--launcher-set gpus_per_node={gpus}"] if gpus else []
    if changes and chunk.plan.resume:
        return f"start a new stage with --weights-from {chunk.plan.parent} {' '.join(flags)}"
    return f"use {' '.join(flags)}" + "".join(f" in place of --try {key}" for key in changes if key in tried)


def _title(chunk: PreparedChunk) -> str:
    rank = chunk.plan.settings.get("lora_rank")
    method = {None: "", 0: " of all weights"}.get(rank, f" with LoRA of rank {rank}")
    return f"{chunk.plan.algorithm}{method}"


def free_bytes(context: Context) -> float:
    """Return the space that a launch may fill."""
    return shutil.disk_usage(context.root).free - context.settings.min_free_gb * 1e9


def no_space(context: Context, what: Literal["run", "loop", "sweep"], needed: int, fix: str) -> Refusal:
    free, whole = shutil.disk_usage(context.root).free, needed + context.settings.min_free_gb * 1e9
    cause = f"the {what} needs {whole / 1e9:,.2f} GB of free space, and {context.root} has {free / 1e9:,.2f} GB"
    return Refusal("E_PREFLIGHT", cause, fix)


def freeing_fix(context: Context, experiment: str) -> str:
    return f"free some, perhaps with monte prune {experiment}" + " --vault" * context.vault.is_inside_the_root


def require_chunk_space(chunk: PreparedChunk) -> None:
    context = chunk.opened.context
    needed = chunk.disk_bytes if not chunk.estimate or trains_here(chunk) else 0
    if needed > (free := free_bytes(context)):
        fix = freeing_fix(context, chunk.plan.experiment)
        for changes in chunk.estimate.lighter if chunk.estimate else ():
            if (other := _with(chunk, changes)) and other.checkpoint_bytes <= free:
                raise no_space(context, "run", needed, f"{_flags(chunk, changes, None, ())}, or {fix}")
        raise no_space(context, "run", needed, fix)


def can_free(chunk: PreparedChunk) -> bool:
    """Say whether `--keep` frees any space. A Vault on this disk holds on to whatever is pushed."""
    return not ((chunk.request.push or os.environ.get("MONTE_BOX")) and chunk.opened.context.vault.is_on_this_disk)


@attrs.frozen(kw_only=True)
class LoopSpace:
    """The disk that a loop's checkpoints take at once."""

    first: PreparedChunk
    done: int
    cycles: int
    keep: int | None
    patience: int | None

    @property
    def most_bytes(self) -> int:
        # Beside the best ones are the last, and the one that is being written.
        return self._bytes(self.cycles - self.done, self.keep and self.keep + 2)

    @property
    def _least_bytes(self) -> int:
        # Patience may end the loop early, the last may be among the best, and a guard may leave none to keep.
        left = min(self.cycles - self.done, 1 if self.done and self.patience else self.patience or self.cycles)
        guarded = self.first.opened.experiment.with_role("guard")
        return self._bytes(left, self.keep and (1 if self.done else 2 if guarded else self.keep + 1))

    def _bytes(self, chunks: int, held: int | None) -> int:
        return self.first.disk_bytes * (min(chunks, held) if held and can_free(self.first) else chunks)

    def check(self) -> list[str]:
        """Refuse a loop that must fill the disk, and return a warning if it may."""
        context = self.first.opened.context
        if not self.first.estimate or self.most_bytes <= (free := free_bytes(context)) or not trains_here(self.first):
            return []
        fix = freeing_fix(context, self.first.plan.experiment)
        if attrs.evolve(self, keep=1).most_bytes <= free:
            fix = f"use --keep 1, which frees checkpoints as it goes, or {fix}"
        elif not self.done and (cycles := int(free // self.first.disk_bytes)):
            fix = f"use --cycles {cycles}, or {fix}"
        if self._least_bytes > free:
            raise no_space(context, "loop", self._least_bytes, fix)
        return [f"the loop may need {_gb(self.most_bytes)} of free space, and has {_gb(free)}; {fix}"]


def _gb(amount: float) -> str:
    return f"{amount / 1e9:,.1f} GB"
