"""Seeded inputs for the parsers, and the bounds within which each must be taken or refused.

Each input comes from a generator of its own, so it is the same whichever tests run, and in whatever order.
"""

import contextlib
import copy
import json
import os
import random
import re
import resource
import signal
import traceback

import psutil
import pytest

from monte_core.api import Refusal

SEED = os.environ.get("FUZZ_SEED", "0")
SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
CPU_SECONDS = 20
MEMORY = 2 * 2**30

WORDS = ["a", "B", "c", "yes", "wool", "0", "1", "2", "1.0", "-3", "1/2", "two words", "é卡🙂"]
ODD = [
    *["", " ", "\n", "\r", "\t", "\ufeff", "\u2028", "\udcff", "\x1b", "ß", "İ", "²", "٣", "ſ", "K", "-", "_", "."],
    *"\"'\\,;|:=@/[]{}()<>%$#&*!?",
    *[
        "null",
        "true",
        "NaN",
        "-Infinity",
        "1e999",
        "1e-999",
        "1e308",
        "1e16",
        "-1",
        "0x10",
        "1_0",
        str(2**53),
        str(2**64),
    ],
    *["[]", "{}", "[[]]", "[null]", '[""]', '{"a": 1}', "['a' 'b']", "array(['a'], dtype=object)", "{1, 'a'}"],
    *['"\\ud83d"', '["\\ud83d"]', "[1e999]", "[NaN]", '{"a": NaN}', "['\\x00']", "<think>", "</think>", "Human:"],
]
HUGE = [
    *["9" * 400, "9" * 5000, f"[{'9' * 5000}]", "a" * 300, "[" * 3000, "a " * 3000, "(" * 3000, "\\'" * 3000],
    *("[" * depth + "]" * depth for depth in (63, 400, 900, 3000)),
    *('{"a":' * depth + "1" + "}" * depth for depth in (63, 400, 900, 3000)),
]


def some(chance, make, most=3, least=0):
    return [make(chance) for _ in range(chance.randint(least, most))]


def word(chance):
    return chance.choice(WORDS)


def text(chance):
    """A word, something that parsers trip on, or a few of them in a row."""
    if chance.random() < 0.08:
        return chance.choice(HUGE)
    return "".join(chance.choice(chance.choice([WORDS, ODD])) for _ in range(chance.choice([1, 1, 1, 2, 4])))


def value(chance, keys=WORDS, depth=2):
    """Any JSON value."""
    match chance.randrange(6 if depth else 4):
        case 0:
            return chance.choice([None, True, False, [], {}])
        case 1:
            return chance.choice([0, 1, -1, 2, 0.5, 1e308, -1e308, 5e-324, 2**53 - 1, 2**53, 10**400])
        case 2 | 3:
            return text(chance)
        case 4:
            return [value(chance, keys, depth - 1) for _ in range(chance.randint(1, 3))]
    return {chance.choice(keys): value(chance, keys, depth - 1) for _ in range(chance.randint(1, 3))}


def _slots(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _slots(tree[key])


def reshaped(chance, sample, keys=WORDS):
    """A copy of a JSON value in which a part or two is replaced, removed, added or quoted."""
    sample = copy.deepcopy(sample)
    for _ in range(chance.choice([1, 1, 2])):
        if not (slots := list(_slots(sample))):
            break
        (parent, key), (other, other_key) = chance.choice(slots), chance.choice(slots)
        match chance.randrange(7):
            case 0:
                del parent[key]
            case 1:
                parent[key] = copy.deepcopy(other[other_key])
            case 2:
                parent[key] = chance.choice([json.dumps, repr, lambda part: [part]])(parent[key])
            case 3 if isinstance(parent, dict):
                parent[chance.choice(keys)] = chance.choice([value(chance, keys), copy.deepcopy(parent[key])])
            case 4 if isinstance(parent[key], str):
                parent[key] = edited(chance, parent[key])
            case _:
                parent[key] = value(chance, keys)
    return sample


def edited(chance, sample, pieces=()):
    """Text or bytes with a stretch or two cut, repeated or overwritten."""
    for _ in range(chance.choice([1, 1, 2])):
        start = chance.randint(0, len(sample))
        end = start + chance.choice([0, 0, 1, 1, 2, 8, 1000])
        piece = chance.choice(pieces) if pieces and chance.random() < 0.6 else text(chance)
        if isinstance(sample, bytes):
            piece = chance.choice([as_bytes(piece), chance.randbytes(min(end - start, 8))])
        sample = sample[:start] + chance.choice([piece, piece, sample[:0], sample[start:end] * 2]) + sample[end:]
    return sample


def as_bytes(sample):
    return sample.encode(errors="surrogateescape")


@contextlib.contextmanager
def bounded():
    """Stop work that hangs or swells. The bounds are far above any input's need, and do not measure speed."""

    def hung(*_):
        pytest.fail(f"no result after {CPU_SECONDS} CPU seconds")

    handler, (soft, hard) = signal.signal(signal.SIGPROF, hung), resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MEMORY, hard))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
        signal.signal(signal.SIGPROF, handler)


def fuzz(make, takes, *, inputs, share):
    """Require that `takes` returns or refuses on each input from `make`, and that it takes at least `share` of them."""
    taken, total, crashes = 0, inputs * SCALE, {}
    for number in range(total):
        case = make(random.Random(f"{SEED}/{number}"))
        try:
            with bounded():
                taken += bool(takes(case))
        except Refusal as refusal:
            if type(refusal.__cause__) is MemoryError:
                crashes.setdefault(MemoryError, f"input {number}: {_briefly(case)}\n  ran out of memory")
        except (Exception, pytest.fail.Exception) as error:
            # One input for each place that fails, so that a long run reports them all.
            frames = traceback.extract_tb(error.__traceback__)
            own = [f"{one.filename}:{one.lineno}" for one in frames if "/monte_" in one.filename or one is frames[1]]
            report = f"input {number}: {_briefly(case)}\n  {error!a:.300}\n  {' < '.join(own[:-4:-1])}"
            crashes.setdefault((type(error), own[-1]), report)
    if crashes:
        pytest.fail("\n".join([f"with seed {SEED}", *crashes.values()]), pytrace=False)
    print(f"{taken:,} of {total:,} inputs taken", end=" ")
    assert taken / total >= share, "too few inputs get past the first check"


def _briefly(case):
    return re.sub(r"(.{1,8}?)\1{20,}", lambda run: f"<{run[1]} x{len(run[0]) // len(run[1])}>", ascii(case))[:1000]


def succeeds(monte, *args):
    """Run a command that may refuse. The fixture raises whatever a user would see as unexpected."""
    result = monte(*args)
    assert result.exit == 0 or result.stderr.splitlines()[-1].startswith(("E_", "usage: ")), result.output
    assert "Traceback" not in result.output, result.output
    return result.exit == 0
