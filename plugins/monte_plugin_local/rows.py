"""The order in which a stage reads its rows. Rows stay in their file, and are known by their offset in it."""

import itertools
import json
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from monte_core.api import Json, Refusal
from monte_plugin_local.examples import Encoder


def read_row(rows: Path, offset: int) -> Json:
    with rows.open("rb") as file:
        file.seek(offset)
        row: Json = json.loads(file.readline())
    return row


def take_rows(rows: Path, encoder: Encoder, *, seed: int, position: int, count: int) -> tuple[list[int], int]:
    """The next `count` rows that have something to learn, and the position after them.

    The order depends only on the seed, so a chunk that starts where another stopped continues an unbroken run.
    """
    with rows.open("rb") as file:
        offsets = array("q", itertools.accumulate(map(len, file), initial=0))[:-1]
    taken: list[int] = []
    usable: dict[int, bool] = {}
    order = _shuffled_for_ever(len(offsets), seed, position)
    while len(taken) < count:
        if not taken and len(usable) == len(offsets):
            cause = f"none of the {len(offsets)} rows has anything to learn within {encoder.max_length} tokens"
            raise Refusal("E_VERIFICATION", cause, "raise --set max_length=N, or shorten the rows")
        offset = offsets[next(order)]
        position += 1
        if offset not in usable:
            usable[offset] = bool(encoder.encode(read_row(rows, offset)).parts)
        if usable[offset]:
            taken.append(offset)
    return taken, position


def _shuffled_for_ever(size: int, seed: int, position: int) -> Iterator[int]:
    first_epoch, skip = divmod(position, size)
    for epoch in itertools.count(first_epoch):
        # NumPy promises that RandomState, unlike its newer generators, gives the same numbers in every release.
        yield from map(int, np.random.RandomState([seed % 2**32, epoch]).permutation(size)[skip:])
        skip = 0
