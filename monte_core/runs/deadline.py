"""Stopping a run when its envelope runs out. The time travels in the request, so a box needs no laptop for it."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from datetime import datetime

from monte_core.api import LaunchRequest, Refusal
from monte_core.runs.output import repeating

_REPEAT_SECONDS = 30


class OutOfTime(Refusal):
    """The run is `stopped`, not `failed`."""


def require_time_left(request: LaunchRequest) -> None:
    if request.deadline and time.time() >= datetime.fromisoformat(request.deadline).timestamp():
        cause = f"the envelope ran out of time or spend at {request.deadline}"
        raise OutOfTime("E_ENVELOPE", cause, f"monte envelope show {request.experiment}")


@contextlib.contextmanager
def until_deadline(request: LaunchRequest) -> Iterator[None]:
    """Interrupt as `monte stop` does. The wall clock is watched, since a timer stands still while a laptop sleeps."""
    if request.deadline is None:
        yield
        return
    due = datetime.fromisoformat(request.deadline).timestamp()

    def watch() -> None:
        nonlocal due
        if time.time() >= due:
            due = time.time() + _REPEAT_SECONDS
            os.kill(os.getpid(), signal.SIGTERM)

    try:
        with repeating(watch):
            yield
    except KeyboardInterrupt:
        require_time_left(request)
        raise
