"""Chunks that train at once on a cluster. Each has a thread here, which does little but wait for its job."""

import contextlib
import copy
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from types import TracebackType

import attrs

from monte_core import views
from monte_core.api import Console, Json, LaunchRequest
from monte_core.evidence.records import InLoop
from monte_core.launch.execution import Background, execute
from monte_core.launch.outlived import end_other_trainers
from monte_core.launch.pipeline import Pipeline
from monte_core.launch.reservation import require_time_left
from monte_core.sweeps.trials import MOST_TRIALS
from monte_core.training.plan import PreparedChunk


class _WithoutBars(Console):
    """Passes on all but progress, since a terminal has room for one bar."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, text: str) -> None:
        self._console.say(text)

    def warn(self, text: str) -> None:
        self._console.warn(text)

    def started(self, run: Json) -> None:
        self._console.started(run)

    def finished(self, run: Json) -> None:
        self._console.finished(run)


class SideBySide:
    """Leaving the block stops the chunks that are still going, and waits until each is on record as stopped."""

    def __init__(self, pipeline: Pipeline, request: LaunchRequest) -> None:
        self._pipeline, self._request, self._background = pipeline, request, Background()
        self._pool = ThreadPoolExecutor(MOST_TRIALS)
        self.busy: dict[int, Future[views.Run]] = {}
        """By trial."""

    def __enter__(self) -> "SideBySide":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._background.stopping.set()
        while not all(future.done() for future in self.busy.values()):
            # A second Ctrl+C must not leave a job on the cluster.
            with contextlib.suppress(KeyboardInterrupt):
                wait(self.busy.values())
        self._pool.shutdown()
        if isinstance(error, KeyboardInterrupt):
            require_time_left(self._request)

    def start(self, trial: int, chunk: PreparedChunk, place: InLoop) -> None:
        end_other_trainers(chunk.opened, chunk.plan, place)
        # Its own view of the records, which this thread goes on refreshing.
        opened = copy.copy(chunk.opened)
        opened.context = copy.copy(opened.context)
        opened.context.console = _WithoutBars(opened.context.console)
        chunk, early = attrs.evolve(chunk, opened=opened), self._pipeline.vault_is_up
        self.busy[trial] = self._pool.submit(execute, chunk, place, sync_early=early, background=self._background)

    def wait(self) -> tuple[int, Future[views.Run]]:
        """Return a trial whose chunk has ended, with its result."""
        done, _ = wait(self.busy.values(), return_when=FIRST_COMPLETED)
        trial = min(trial for trial, future in self.busy.items() if future in done)
        return trial, self.busy.pop(trial)
