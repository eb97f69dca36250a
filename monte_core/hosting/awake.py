"""An event loop whose clock stands still while this process is stopped, as by Ctrl+Z, so that no deadline runs on."""

import asyncio
import threading
import time

TICK = 0.1
_LONGEST_GAP = 0.5
"""A thread asks the time at each `TICK`, even while the loop is busy. A longer gap means that nothing ran."""


class AwakeLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._asked, self._stopped, self._clock = time.monotonic(), 0.0, threading.Lock()
        super().__init__()

    def time(self) -> float:
        with self._clock:
            now = time.monotonic()
            if now - self._asked > _LONGEST_GAP:
                self._stopped += now - self._asked - TICK
            self._asked = now
            return now - self._stopped
