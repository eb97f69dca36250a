"""Working through many items of which some may fail, so that a second try needs only those."""

import contextlib
from collections.abc import Awaitable, Callable, Collection

from monte_core.api import Refusal
from monte_core.evaluation.rollouts import GaveUp, is_hopeless
from monte_core.hosting.concurrency import each
from monte_core.hosting.log import explain


async def attempt_each(
    keys: Collection[str], work: Callable[[str], Awaitable[None]], concurrency: int, advance: Callable[[int], None]
) -> dict[str, str]:
    """Do the work for each key, and return why any failed. After many failures in a row, the rest are not tried.

    `advance` hears how many are still to do.
    """
    failures: dict[str, str] = {}
    left, in_a_row = len(keys), 0

    async def attempt(key: str) -> None:
        nonlocal left, in_a_row
        try:
            await work(key)
        except Refusal:
            raise
        except Exception as error:
            failures[key], in_a_row = explain(error), in_a_row + 1
            if is_hopeless(in_a_row, concurrency):
                raise GaveUp from error
        else:
            in_a_row = 0
            advance(left := left - 1)

    advance(left)
    with contextlib.suppress(GaveUp):
        await each(keys, attempt, min(concurrency, len(keys)))
    return failures
