"""The workspace's console on a terminal, a pipe or a CI log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

from monte_core.api import Console, Json, Refusal
from monte_core.cli._describe import plan_lines, run_lines
from monte_core.cli._text import duration, echo

if TYPE_CHECKING:
    from monte_core import views

_PLAIN_EVERY_SECONDS = 10


class Terminal(Console):
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.out = sys.stderr if as_json else sys.stdout
        """Where text for people goes."""
        self.interactive = not as_json and all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))

    def say(self, text: str) -> None:
        echo(text, sys.stderr)

    def warn(self, text: str) -> None:
        echo(f"warning: {text}", sys.stderr)

    def show_plan(self, preview: Json) -> None:
        echo("\n".join(plan_lines(cast("views.Preview", preview))), self.out)
        for warning in preview["warnings"]:
            self.warn(warning)

    def started(self, run: Json) -> None:
        echo(f"started {run['kind']} {run['experiment']}/{run['id']}", self.out)

    def finished(self, run: Json) -> None:
        echo("\n".join(run_lines(cast("views.Run", run))), self.out)

    def confirm(self, question: str) -> None:
        if not (sys.stdin and sys.stdin.isatty()):
            raise Refusal("E_CONFIRM", f"there is no terminal to ask {question!r}", "add --yes")
        echo(f"{question} [y/N] ", sys.stderr, end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refusal("E_CONFIRM", "declined", "answer y, or add --yes")

    def progress(self, what: str, total: int, unit: str) -> contextlib.AbstractContextManager[Callable[[int], None]]:
        return (_bar if sys.stderr.isatty() else _plain_lines)(what, total, unit)


@contextlib.contextmanager
def _bar(what: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn(unit),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn("left"),
    )
    terminal = console.Console(stderr=True)
    with progress.Progress(
        *columns, console=terminal, transient=True, speed_estimate_period=600, refresh_per_second=2
    ) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done: bar.update(task, completed=done)


@contextlib.contextmanager
def _plain_lines(what: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Print progress as plain lines, on a timer: a line at the first answer of a batch would misjudge the pace."""
    from monte_core.hosting.concurrency import repeating

    began = updated = time.monotonic()
    latest = inherited = said = 0

    def advance(done: int) -> None:
        nonlocal latest, inherited, updated
        latest, updated = done, time.monotonic()
        # Work taken over from an earlier run says nothing about the pace.
        inherited = done if updated - began < 0.05 else inherited

    def say() -> None:
        nonlocal said
        if max(said, inherited) < latest < total:
            said, left = latest, (updated - began) / (latest - inherited) * (total - latest)
            echo(f"{what}: {said}/{total} {unit}, about {duration(left)} left", sys.stderr)

    with repeating(say, _PLAIN_EVERY_SECONDS):
        yield advance
