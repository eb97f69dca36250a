"""Counting the tokens and the time that each rollout takes of the model."""

import contextlib
from collections.abc import Iterator

import attrs

from monte_core.api import Json


@attrs.define
class Meter:
    calls: int = 0
    seconds: float = 0
    tokens: tuple[int, int] | None = (0, 0)
    """The prompts' and the replies', or None once a reply has not said."""
    is_whole: bool = True

    def add(self, reply: Json, seconds: float) -> None:
        self.calls += 1
        self.seconds += seconds
        own = _tokens(reply.get("usage"))
        self.tokens = (self.tokens[0] + own[0], self.tokens[1] + own[1]) if self.tokens and own else None

    def as_fields(self, concurrency: int) -> Json:
        """Return the fields for the rollout's line."""
        if not self.calls or not self.is_whole:
            return {}
        tokens = {"prompt_tokens": self.tokens[0], "completion_tokens": self.tokens[1]} if self.tokens else {}
        return {**tokens, "seconds": round(self.seconds, 5), "concurrency": concurrency}


def _tokens(usage: object) -> tuple[int, int] | None:
    if not isinstance(usage, dict):
        return None
    prompt, completion, total = (usage.get(f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
    # No prompt is empty, so a zero is a server's placeholder.
    if type(prompt) is not int or type(completion) is not int or not (0 < prompt < 2**32 and 0 <= completion < 2**32):
        return None
    # Some providers bill thinking that only the total shows.
    return prompt, max(completion, total - prompt) if type(total) is int and total < 2**32 else completion


class Meters:
    """The meters of the rollouts in flight, by seed, since that is all that a call through an environment carries."""

    def __init__(self) -> None:
        self._running: dict[int, Meter] = {}

    @contextlib.contextmanager
    def running(self, seed: int) -> Iterator[Meter]:
        meter = Meter()
        if other := self._running.get(seed):
            other.is_whole = meter.is_whole = False
        self._running[seed] = meter
        try:
            yield meter
        finally:
            self._running.pop(seed, None)

    def add(self, seed: object, reply: Json, seconds: float) -> None:
        if isinstance(seed, int) and seed in self._running:
            self._running[seed].add(reply, seconds)
            return
        # It could be anyone's, and a total that lacks a call would be wrong.
        for meter in self._running.values():
            meter.is_whole = False
