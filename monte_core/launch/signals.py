"""Making Ctrl+C heard, and `monte stop` and a closed terminal end a launch as it does."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def repeating_lost_interrupts() -> Iterator[None]:
    """Send Ctrl+C again when it has landed in a finaliser, where Python can only print it and go on."""
    before = sys.unraisablehook

    def hook(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            # A moment later, or it would land in this hook.
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        else:
            before(lost)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = before


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `KeyboardInterrupt`. Only the main thread can, and `nohup` is respected."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(signum: int, frame: FrameType | None) -> None:
        if signum == signal.SIGHUP:
            # Both the shell and the system send one, and the second must not cut the clearing up short.
            signal.signal(signal.SIGHUP, lambda *_: None)
        # While a loop runs, asyncio has a handler here that cancels its tasks in good order.
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    before = {signal.SIGINT: signal.signal(signal.SIGINT, signal.default_int_handler)}
    before[signal.SIGTERM] = signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        before[signal.SIGHUP] = signal.signal(signal.SIGHUP, interrupt)
    try:
        with repeating_lost_interrupts():
            yield
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)
