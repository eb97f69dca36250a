"""Several sources as one file of rows, so that any trainer reads them as it would read one."""

import contextlib
import itertools
import json
import math
import random
from array import array
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from monte_core.api import Refusal, nearest
from monte_core.evidence.records import bare_name

_MOST_ROWS = 10_000_000


def shares_of(names: Sequence[str], mix: Mapping[str, float]) -> list[float | None]:
    """Give each source the share that `--mix` names for it, if any."""
    if mix and len(names) < 2:
        raise Refusal("E_REFUSAL", "--mix shares an epoch among several sources", "give --source once for each")
    shares: dict[str, float] = {}
    for key, share in mix.items():
        match [name for name in names if key in (name, bare_name(name))]:
            case []:
                raise Refusal("E_REFUSAL", f"--mix names {key}, which is no --source", nearest(key, names))
            case [name] if name not in shares:
                shares[name] = share
            case _:
                raise Refusal("E_REFUSAL", f"--mix {key} is ambiguous", "name each source once, as NAME@N")
        if not 0 < share < 1:
            raise Refusal("E_REFUSAL", f"the share of {key} cannot be {share:g}", "give one between 0 and 1, or 20%")
    total, every = sum(shares.values()), len(shares) == len(names)
    # Three shares of 0.33 are meant as thirds.
    if not math.isclose(total, 1, abs_tol=0.0101) if every else total >= 1 - 1e-9:
        fix = "make them add up to 1, or leave one source out of --mix, to take the rest"
        raise Refusal("E_REFUSAL", f"the shares add up to {total:g}", fix)
    return [shares.get(name) for name in names]


def rows_in_an_epoch(names: Sequence[str], sizes: Sequence[int], shares: Sequence[float | None]) -> list[int]:
    """Count each source's rows in an epoch, which is one pass over the first source.

    Sources without a share divide what is left by their sizes, so with no share at all each row is used once.
    """
    left = 1 - sum(filter(None, shares))
    unshared = sum(size for size, share in zip(sizes, shares, strict=True) if share is None)
    weights = [share or left * size / unshared for size, share in zip(sizes, shares, strict=True)]
    wanted = [sizes[0] * weight / weights[0] for weight in weights]
    if sum(wanted) > max(_MOST_ROWS, sum(sizes) + 1):
        cause = f"these shares make an epoch of more than {_MOST_ROWS:,} rows"
        raise Refusal("E_REFUSAL", cause, f"give {names[0]} a larger share, or name another source first")
    counts = list(map(round, wanted))
    if 0 in counts:
        cause = f"the share of {names[counts.index(0)]} is less than one row of an epoch"
        raise Refusal("E_REFUSAL", cause, "give it a larger share")
    return counts


def mixed_id(source: int, row_id: str) -> str:
    """Tell apart rows of different sources that have the same id."""
    return f"{source + 1}:{row_id}"


def write_mixture(files: Sequence[Path], counts: Sequence[int], seed: int, into: Path) -> Path:
    """Write `counts` rows of each file, shuffled together. The same seed gives the same bytes."""
    # Of Python's generator, only `random()` is promised to stay the same in every release.
    chance = random.Random(seed).random
    sources, offsets = array("I"), array("q")
    for source, (file, count) in enumerate(zip(files, counts, strict=True)):
        with file.open("rb") as lines:
            starts = array("q", itertools.accumulate(map(len, lines), initial=0))[:-1]
        passes, rest = divmod(count, len(starts))
        drawn = sorted(starts, key=lambda _: chance())[:rest] if rest else []
        offsets.extend(itertools.chain(starts * passes, drawn))
        sources.extend(itertools.repeat(source, count))
    order = sorted(range(len(offsets)), key=lambda _: chance())
    with into.open("wb") as out:
        out.writelines(_rows(files, ((sources[at], offsets[at]) for at in order)))
    return into


def _rows(files: Sequence[Path], places: Iterator[tuple[int, int]]) -> Iterator[bytes]:
    with contextlib.ExitStack() as exits:
        opened = [exits.enter_context(file.open("rb")) for file in files]
        for source, offset in places:
            opened[source].seek(offset)
            row = json.loads(opened[source].readline())
            row["id"] = mixed_id(source, row["id"])
            yield json.dumps(row, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
