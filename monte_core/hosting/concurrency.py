"""Doing several things at once: event loops, bounded tasks and background threads."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from monte_core.hosting.awake import TICK, AwakeLoop

T = TypeVar("T")


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, even where a loop is running, as in a notebook. An interrupt cancels it."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_in_thread(work)
    return _run_awake(work)


def _run_awake(work: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=AwakeLoop) as runner, repeating(runner.get_loop().time, TICK):
        return runner.run(work)


def _run_in_thread(work: Coroutine[Any, Any, T]) -> T:
    started: Future[asyncio.Task[T]] = Future()

    async def main() -> T:
        started.set_result(task := asyncio.create_task(work))
        return await task

    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(_run_awake, main()).result()
        except BaseException:
            # The loop has closed if it was the work that raised.
            with contextlib.suppress(RuntimeError, TimeoutError):
                task = started.result(timeout=5)
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise


async def each(items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Do the work on every item, `concurrency` at a time. The first exception cancels the rest."""
    pending = iter(items)

    async def worker() -> None:
        for item in pending:
            await work(item)

    workers = [asyncio.create_task(worker()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


@contextlib.contextmanager
def repeating(tick: Callable[[], object], every: float = 0.2) -> Iterator[None]:
    """Call `tick` from a thread until the block ends."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(every):
            # A full disk or a closed pipe is for the main thread to meet and report.
            with contextlib.suppress(OSError):
                tick()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def wait_until(done: Callable[[], object], timeout: float, pause: float) -> bool:
    """Ask `done` every `pause` seconds, and return whether it came true in time."""
    deadline = time.monotonic() + timeout
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True
