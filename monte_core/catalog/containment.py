"""Finding exams' whole prompts inside other text, in time linear in that text.

Each turn of a prompt is known by its rarest run of a few tokens, and compared in full only where that run occurs.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from monte_core.api import Json
from monte_core.tables.prompts import normalise, user_text

Tokens = tuple[str, ...]

FEWEST_WORDS = 6
"""A shorter prompt, such as "where is my card", turns up in other people's questions by chance."""
_RUN = 3
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# A wrapping may change quotes and other punctuation, but a sum with another sign is another question.
_TOKEN = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}+\-*/=<>^%]")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_CHARACTERS_IN_A_WORD = 2


def _tokens(text: str) -> Tokens:
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return tuple(_TOKEN.findall(normalise(text)))


def _words(tokens: Tokens) -> float:
    return sum(
        1 / _CHARACTERS_IN_A_WORD if len(token) == 1 and not token.isascii() else token.isalnum() for token in tokens
    )


def _runs(tokens: Tokens) -> Iterator[Tokens]:
    return zip(*(tokens[start:] for start in range(_RUN)), strict=False)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


class Prompts:
    """The prompts of several exams, each given as its exam's name and its messages."""

    def __init__(self, prompts: Iterable[tuple[str, list[Json]]]) -> None:
        long_enough = []
        for exam, messages in prompts:
            asked = [_tokens(user_text([turn])) for turn in messages if turn["role"] == "user"]
            findable = frozenset(turn for turn in asked if len(turn) >= _RUN)
            if sum(map(_words, findable)) >= FEWEST_WORDS:
                long_enough.append((exam, findable))
        uses = Counter(turn for _, turns in long_enough for turn in turns)
        self._by_turn: dict[Tokens, set[tuple[str, frozenset[Tokens]]]] = defaultdict(set)
        for exam, turns in long_enough:
            self._by_turn[min(turns, key=uses.__getitem__)].add((exam, turns))
        # Hashes take less memory than runs, and a clash only makes a run look commoner.
        counts = Counter(hash(run) for turn in uses for run in _runs(turn))
        self._by_run: dict[Tokens, dict[tuple[int, int], set[Tokens]]] = defaultdict(lambda: defaultdict(set))
        for turn in uses:
            offset, run = min(enumerate(_runs(turn)), key=lambda found: counts[hash(found[1])])
            self._by_run[run][offset, len(turn)].add(turn)
        # Every row may repeat one long system prompt.
        self._turns_in = functools.lru_cache(maxsize=64)(self._search)

    def exams_in(self, row: Json) -> set[str]:
        """Name the exams of which a row holds a whole prompt, in any of its texts."""
        found = (
            {turn for text in _texts(row) if len(text) > _RUN for turn in self._turns_in(text)}
            if self._by_run
            else set()
        )
        return {exam for turn in found for exam, turns in self._by_turn.get(turn, ()) if turns <= found}

    def _search(self, text: str) -> list[Tokens]:
        if self._by_run.keys().isdisjoint(_runs(tokens := _tokens(text))):
            return []
        return [
            candidate
            for at, run in enumerate(_runs(tokens))
            for (offset, length), turns in self._by_run.get(run, {}).items()
            if offset <= at and (candidate := tokens[at - offset : at - offset + length]) in turns
        ]
