"""Choosing one request's next token. Only the request's own values count, never the folder's generation config."""

from collections.abc import Sequence

import attrs
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from monte_core.api import Json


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


class Sampler:
    """Chooses one reply's tokens, with random numbers of its own, so that the rest of the batch cannot change them."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._random = torch.Generator().manual_seed(sampling.seed % 2**63)
        self._filters = []
        if sampling.min_p > 0:
            self._filters.append(MinPLogitsWarper(sampling.min_p))
        if sampling.top_k > 0:
            self._filters.append(TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            self._filters.append(TopPLogitsWarper(sampling.top_p))

    def choose(self, logits: torch.Tensor, prompt: Sequence[int], reply: Sequence[int]) -> int:
        sampling = self._sampling
        if (penalty := sampling.repetition_penalty) != 1:
            seen = torch.tensor([*prompt, *reply]).unique()
            logits = logits.index_put((seen,), (logits[seen] / penalty).where(logits[seen] > 0, logits[seen] * penalty))
        if reply and (sampling.presence_penalty or sampling.frequency_penalty):
            counts = torch.tensor(reply).bincount(minlength=len(logits))
            logits = logits - sampling.frequency_penalty * counts - sampling.presence_penalty * (counts > 0)
        if sampling.temperature == 0:
            return int(logits.argmax())
        scores = (logits - logits.max())[None] / sampling.temperature
        for keep_likely in self._filters:
            scores = keep_likely(None, scores)
        return int(torch.multinomial(scores[0].softmax(-1), 1, generator=self._random))
