"""The workspace's console on a terminal, a pipe or a CI log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from monte_core.api import Console, Json, Refusal
from monte_core.cli._describe import plan_lines, run_lines
from monte_core.cli._pace import Pace
from monte_core.cli._text import duration, echo, short, with_short_ids

if TYPE_CHECKING:
    from monte_core import views

_PLAIN_EVERY_SECONDS = 10


class Terminal(Console):
    def __init__(self, *, as_json: bool, typed: Sequence[str]) -> None:
        self.as_json = as_json
        self.typed = typed
        """The command line, after `monte`."""
        self.out = sys.stderr if as_json else sys.stdout
        """Where text for people goes."""
        self.interactive = not as_json and all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))

    def say(self, text: str) -> None:
        echo(with_short_ids(text), sys.stderr)

    def warn(self, text: str) -> None:
        echo(f"warning: {with_short_ids(text)}", sys.stderr)

    def show_plan(self, preview: Json) -> None:
        echo("\n".join(plan_lines(cast("views.Preview", preview))), self.out)
        for warning in preview["warnings"]:
            self.warn(warning)

    def started(self, run: Json) -> None:
        echo(f"started {run['kind']} {run['experiment']}/{short(run['id'])}", self.out)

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
        progress.TextColumn(unit + "{task.fields[left]}"),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(what, total=total, left="")
        with _timed(total, 0.5, lambda done, left: bar.update(task, completed=done, left=left)) as advance:
            yield advance


def _plain_lines(what: str, total: int, unit: str) -> contextlib.AbstractContextManager[Callable[[int], None]]:
    said = 0

    def say(done: int, left: str) -> None:
        nonlocal said
        if said < done < total:
            said = done
            echo(f"{what}: {done}/{total} {unit}{left}", sys.stderr)

    return _timed(total, _PLAIN_EVERY_SECONDS, say)


@contextlib.contextmanager
def _timed(total: int, every: float, show: Callable[[int, str], None]) -> Iterator[Callable[[int], None]]:
    """Pass `show` what is done and any time left, on a timer: the first answer of a batch would misjudge the pace."""
    from monte_core.hosting.concurrency import repeating

    pace, latest = Pace(total), 0

    def advance(done: int) -> None:
        nonlocal latest
        latest = done

    def tick() -> None:
        left = pace.seconds_left(time.monotonic(), done := latest)
        show(done, "" if left is None else f", about {duration(left)} left")

    with repeating(tick, every):
        yield advance
