"""What a launch under an envelope holds itself to. The terms travel in the request, so a box needs no laptop."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from datetime import datetime

from monte_core.api import LaunchRequest, Refusal
from monte_core.hosting.concurrency import repeating

_REPEAT_SECONDS = 30


class OutOfTime(Refusal):
    """The envelope ran out, so the run is `stopped` and not `failed`."""


def never_covered(experiment: str, what: str) -> Refusal:
    cause = f"{experiment} has an envelope, which never covers {what}"
    return Refusal("E_ENVELOPE", cause, f"monte envelope close {experiment}")


def require_time_left(request: LaunchRequest) -> None:
    if request.deadline and time.time() >= datetime.fromisoformat(request.deadline).timestamp():
        cause = f"the envelope ran out of time or spend at {request.deadline}"
        raise OutOfTime("E_ENVELOPE", cause, f"monte envelope show {request.experiment}")


@contextlib.contextmanager
def until_deadline(request: LaunchRequest) -> Iterator[None]:
    """Interrupt the block at the deadline, by the wall clock, since a timer stands still while a laptop sleeps."""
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
