"""Counting the tokens of training rows, with a model's own tokenizer and chat template where they can be had."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path

import attrs

from monte_core.api import Json
from monte_core.catalog.templates import Template, read_config, template_in
from monte_core.curation.examples import Example
from monte_core.evidence.chat_rules import join_system
from monte_core.tables.references import said

USUAL_LIMIT = 2048
"""The bundled trainers' default `max_length`."""
_BYTES_A_TOKEN = 4


@attrs.frozen
class Ruler:
    limit: int
    template: Template | None = None
    tokens: Callable[[str], int] | None = None
    """None where lengths are only estimated."""

    @classmethod
    def of(cls, folder: Path | None, limit: int) -> "Ruler":
        """Read a model's small files. Its context caps the limit, as in training."""
        if not folder:
            return cls(limit)
        context = read_config(folder / "config.json").get("max_position_embeddings")
        limit = min(limit, context) if isinstance(context, int) and context > 0 else limit
        template = template_in(folder)
        return cls(limit, template, _tokenizer(folder) if template else None)

    def excess(self, example: Example) -> tuple[int, int] | None:
        """Return the tokens of a row's prompt and of the whole row, if that is over the limit."""
        prompt, replies = self._prompt_text(example), [said(turn) for turn in example.replies]
        # A token is at least a byte, so most rows need no counting.
        if len(prompt.encode()) + max((len(reply.encode()) for reply in replies), default=0) < self.limit:
            return None
        count = self.tokens or _estimate
        asked = count(prompt)
        # One more ends the reply, or is the least room for one.
        whole = asked + max(map(count, replies), default=0) + 1
        return (asked, whole) if whole > self.limit else None

    def _prompt_text(self, example: Example) -> str:
        tools: list[Json] | None = example.row.get("tools")
        if self.template:
            for messages in (example.prompt, join_system(example.prompt)):
                with contextlib.suppress(ValueError):
                    return self.template.render(messages, tools=tools)
        return "\n".join([*map(said, example.prompt), *map(str, tools or ())])


def _estimate(text: str) -> int:
    return math.ceil(len(text.encode()) / _BYTES_A_TOKEN)


def _tokenizer(folder: Path) -> Callable[[str], int] | None:
    try:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # The library comes with the `local` extra, and raises a bare Exception for a file that it cannot read.
    except Exception:
        return None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
