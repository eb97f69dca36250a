"""A deadline on silence, so that a slow server with a long queue is waited for and a hung one is not."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class StallTimeout:
    """Times a wait out once neither it nor any other has succeeded for `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last_success = 0.0
        self._waits: dict[asyncio.Timeout, float] = {}
        """When each began, oldest first."""
        self._timer: asyncio.TimerHandle | None = None
        """One for all, since a timer for each wait adds to every task's cost."""

    @classmethod
    def for_rollouts(cls, turns: int, request: float, grade: float) -> "StallTimeout":
        """Allow each turn three tries, given the deadlines of one request and of one grade."""
        return cls(3 * turns * request + min(grade, 60))

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(None) as timeout:
            self._waits[timeout] = loop.time()
            if not self._timer:
                self._expire(loop)
            try:
                yield
            finally:
                self._waits.pop(timeout, None)
                if self._timer and not self._waits:
                    self._timer.cancel()
                    self._timer = None
        self._last_success = loop.time()

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        """End the waits that are overdue, and set the timer for the next."""
        self._timer = None
        for timeout, began in list(self._waits.items()):
            if (due := max(began, self._last_success) + self._seconds) > loop.time():
                self._timer = loop.call_at(due, self._expire, loop)
                return
            del self._waits[timeout]
            timeout.reschedule(loop.time())
