"""Ending an output with the command that comes next in its experiment."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from monte_core.api import Refusal
from monte_core.cli._command import Rendered, no_lines
from monte_core.cli._text import next_line, suggested
from monte_core.results.status import LISTED
from monte_core.workspace import Workspace

R = TypeVar("R")


def with_next(
    workspace: Workspace, experiment: str, result: R, render: Callable[[R], Iterable[str]] = no_lines
) -> Rendered[R]:
    """Follow a result with what `status` suggests, which is looked up only if a person will read it."""

    def lines(shown: R) -> Iterator[str]:
        yield from render(shown)
        try:
            yield suggested(workspace.status(experiment, last=LISTED)["next"])
        except Refusal:
            # The command itself has done its work.
            yield next_line("status", experiment)

    return Rendered(result, lines)
