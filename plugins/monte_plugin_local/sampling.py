"""Choosing a batch's next tokens. Only each request's own values count, never the folder's generation config."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs
import torch
from transformers import LogitsProcessor, MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from monte_core.api import Json

_BLOCK = 256


@attrs.frozen(kw_only=True)
class Sampling:
    """One request's sampling values, which mean what they mean in vLLM."""

    max_tokens: int
    temperature: float = 0
    top_p: float = 1
    top_k: int = 0
    min_p: float = 0
    repetition_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0
    stop: tuple[str, ...] = ()
    seed: int = 0

    @classmethod
    def of(cls, request: Json) -> "Sampling":
        values = {key: request[key] for key in attrs.fields_dict(cls) if request.get(key) is not None}
        stop = values.pop("stop", ())
        return cls(**values, stop=tuple(filter(None, [stop] if isinstance(stop, str) else stop)))


@attrs.define(eq=False)
class Reply:
    prompt: list[int]
    sampling: Sampling
    choices: dict[str, list[int]] = attrs.field(factory=dict, kw_only=True)
    """The texts that it is held to, if any, with their ids."""
    quick_draws: bool = attrs.field(default=False, kw_only=True)
    """Draw a block of tokens and then one in it: the same odds from far fewer random numbers. An exam's replies do not,
    so that a seed gives the answer that it gave in a stored run.
    """
    ids: list[int] = attrs.field(factory=list)
    text: str = ""
    """Ends before any stop string."""
    finish_reason: str | None = None
    random: torch.Generator | None = None
    """Its own random numbers, so that the rest of the batch cannot change it."""


def next_tokens(logits: torch.Tensor, replies: Sequence[Reply]) -> list[int]:
    """Choose each reply's token on the model's device, at once for all that are sampled alike."""
    alike = defaultdict(list)
    for row, reply in enumerate(replies):
        alike[attrs.evolve(reply.sampling, max_tokens=0, stop=(), seed=0)].append(row)
    tokens = logits.new_empty(len(replies), dtype=torch.long)
    for rule, rows in alike.items():
        own, scores = [replies[row] for row in rows], (logits[rows] if len(alike) > 1 else logits).float()
        tokens[rows] = _draw(_penalised(scores, rule, own), rule, own)
    return list(tokens.tolist())


def _penalised(logits: torch.Tensor, rule: Sampling, replies: list[Reply]) -> torch.Tensor:
    if rule.repetition_penalty != 1:
        seen = _counts([reply.prompt + reply.ids for reply in replies], logits) > 0
        weakened = (logits / rule.repetition_penalty).where(logits > 0, logits * rule.repetition_penalty)
        logits = weakened.where(seen, logits)
    if rule.presence_penalty or rule.frequency_penalty:
        counts = _counts([reply.ids for reply in replies], logits)
        logits = logits - rule.frequency_penalty * counts - rule.presence_penalty * (counts > 0)
    return logits


def _counts(rows: list[list[int]], logits: torch.Tensor) -> torch.Tensor:
    cells = [at * logits.shape[1] + token for at, row in enumerate(rows) for token in row]
    return logits.new_tensor(cells, dtype=torch.long).bincount(minlength=logits.numel()).view_as(logits)


def _draw(logits: torch.Tensor, rule: Sampling, replies: list[Reply]) -> torch.Tensor:
    if rule.temperature == 0:
        return logits.argmax(-1)
    scores = (logits - logits.amax(-1, keepdim=True)) / rule.temperature
    for keep_likely in _filters(rule):
        scores = keep_likely(None, scores)
    if not all(reply.quick_draws for reply in replies):
        return _race(scores.softmax(-1), replies)
    blocks = torch.nn.functional.pad(scores.softmax(-1), (0, -scores.shape[1] % _BLOCK)).unflatten(1, (-1, _BLOCK))
    block = _race(blocks.sum(-1), replies)
    return block * _BLOCK + _race(blocks[torch.arange(len(block), device=block.device), block], replies)


def _race(weights: torch.Tensor, replies: list[Reply]) -> torch.Tensor:
    """Draw a column of each row as `torch.multinomial` does, but with a generator for each row.

    Unlike a search of cumulative sums, rounding changes it only at a near tie.
    """
    noise = torch.empty_like(weights)
    for own, reply in zip(noise, replies, strict=True):
        reply.random = reply.random or torch.Generator(weights.device).manual_seed(reply.sampling.seed % 2**63)
        own.exponential_(generator=reply.random)
    return (weights / noise.clamp(min=torch.finfo(noise.dtype).tiny)).argmax(-1)


def _filters(rule: Sampling) -> Iterator[LogitsProcessor]:
    if rule.min_p > 0:
        yield MinPLogitsWarper(rule.min_p)
    if rule.top_k > 0:
        yield TopKLogitsWarper(rule.top_k)
    if rule.top_p < 1:
        yield TopPLogitsWarper(rule.top_p)
