"""Makes TRL's training passes cheaper without changing what they compute."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from monte_core.api import Json
from monte_plugin_local.estimate import ACTIVATION_BUDGET, BYTES_PER_HIDDEN_UNIT
from monte_plugin_local.prefix_tree import pack


@contextlib.contextmanager
def logits_only_for_the_loss() -> Iterator[None]:
    """Make TRL skip the positions that carry no loss. It does so only where Triton runs, though it works anywhere."""
    from trl.trainer import utils

    # Reading it first makes a TRL that has renamed it fail here, and not train slowly in silence.
    original, utils._use_triton = utils._use_triton, lambda device: True
    try:
        yield
    finally:
        utils._use_triton = original


def share_prefixes(model: Any) -> None:
    """Run each padded batch as a prefix tree, and recompute activations only in a pass too large to keep them."""
    backbone = model.base_model
    padded_forward = backbone.forward
    config = model.config.get_text_config()
    layers = [layer for layer in backbone.modules() if isinstance(layer, GradientCheckpointingLayer)]
    if model.supports_gradient_checkpointing:
        model.activation_checkpointing_enable()

    def run(inputs: Json) -> Any:
        size = inputs["input_ids"].numel() * config.hidden_size * len(layers) * BYTES_PER_HIDDEN_UNIT
        for layer in layers:
            layer.gradient_checkpointing = model.supports_gradient_checkpointing and size > ACTIVATION_BUDGET
        return padded_forward(**inputs)

    def forward(*args: Any, **inputs: Any) -> Any:
        # Rollouts lay out their own batches.
        if args or inputs.get("use_cache") or inputs.get("attention_mask") is None:
            return padded_forward(*args, **inputs)
        tokens, real = inputs["input_ids"], inputs["attention_mask"].bool()
        tree = pack([row[keep].tolist() for row, keep in zip(tokens, real, strict=True)], model)
        if tree is None:
            return run(inputs)
        output = run({**inputs, **tree.inputs})
        places = torch.zeros_like(tokens)
        places[real] = tokens.new_tensor([place for path in tree.places for place in path])
        # Unlike indexing, this sums the gradients of a shared token in a fixed order, so that runs repeat exactly.
        output.last_hidden_state = torch.nn.functional.embedding(places, output.last_hidden_state[0])
        return output

    backbone.forward = forward
