"""Holding a reply to a list of texts: each is scored whole, with its end of turn, and the likeliest is the reply."""

import os.path
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from monte_plugin_local.generation import Reply, left_padded
from monte_plugin_local.prefix_tree import pack

Pair = tuple[list[int], list[int]]
"""The ids of a prompt and of one text that could follow it."""

_NEW_TOKENS_PER_PASS = 1024
_PADDED_TOKENS_PER_PASS = 4096


def choose(model: Any, replies: Sequence[Reply]) -> Iterator[Reply]:
    """Fill in replies that have `choices`, yielding each as it is settled."""
    pairs = [(reply.prompt, ids) for reply in replies for ids in reply.choices.values()]
    scores = (score for some in _passes(pairs) for score in log_probabilities(model, some))
    for reply in replies:
        own = torch.tensor([next(scores) for _ in reply.choices])
        if own.isnan().any():
            raise FloatingPointError("the model's outputs are not numbers")
        reply.text, reply.ids = list(reply.choices.items())[int(own.argmax())]
        reply.finish_reason = "stop"
        yield reply


def _passes(pairs: list[Pair]) -> Iterator[list[Pair]]:
    """Group pairs by what each adds to the one before, since a beginning that they share is computed once."""
    group: list[Pair] = []
    size = 0
    for prompt, ids in pairs:
        shared = len(os.path.commonprefix([prompt, group[-1][0]])) if group else len(prompt)  # noqa: RUF071
        size += len(prompt) - shared + len(ids)
        if group and size > _NEW_TOKENS_PER_PASS:
            yield group
            group, size = [], len(ids)
        group.append((prompt, ids))
    if group:
        yield group


@torch.no_grad()  # type: ignore[untyped-decorator]
def log_probabilities(model: Any, pairs: list[Pair]) -> list[float]:
    """Return the log-probability of each text after its prompt."""
    sequences = [prompt + ids[:-1] for prompt, ids in pairs]
    if tree := pack(sequences, model):
        places = [path[-len(ids) :] for path, (_, ids) in zip(tree.places, pairs, strict=True)]
        rows = {place: row for row, place in enumerate(sorted({place for path in places for place in path}))}
        kept = torch.tensor(list(rows), device=model.device)
        logs = model(**tree.inputs, use_cache=False, logits_to_keep=kept).logits[0].float().log_softmax(-1)
        return [
            float(logs[[rows[place] for place in path], ids].sum())
            for path, (_, ids) in zip(places, pairs, strict=True)
        ]
    if len(pairs) > 1 and len(pairs) * max(map(len, sequences)) > _PADDED_TOKENS_PER_PASS:
        half = len(pairs) // 2
        return [*log_probabilities(model, pairs[:half]), *log_probabilities(model, pairs[half:])]
    mask = left_padded([[1] * len(sequence) for sequence in sequences], model)
    inputs = {
        "input_ids": left_padded(sequences, model),
        "attention_mask": mask,
        "position_ids": (mask.cumsum(-1) - 1).clamp(min=0),
    }
    logits = model(**inputs, use_cache=False, logits_to_keep=max(len(ids) for _, ids in pairs)).logits
    return [
        float(row[-len(ids) :].float().log_softmax(-1)[range(len(ids)), ids].sum())
        for row, (_, ids) in zip(logits, pairs, strict=True)
    ]
