"""A `Console` on the box, replayed on the laptop."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from monte_core.api import Console, Json, Refusal


class Recorder(Console):
    def __init__(self, emit: Callable[[Json], None]) -> None:
        self._emit = emit
        self._bars = itertools.count()

    def say(self, text: str) -> None:
        self._emit({"say": text})

    def warn(self, text: str) -> None:
        self._emit({"warn": text})

    def started(self, run: Json) -> None:
        self._emit({"started": run})

    def finished(self, run: Json) -> None:
        self._emit({"finished": run})

    @contextlib.contextmanager
    def progress(self, what: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        bar, last = next(self._bars), 0.0

        def advance(done: int) -> None:
            nonlocal last
            if done >= total or time.monotonic() - last > 1:
                last = time.monotonic()
                self._emit({"bar": bar, "done": done})

        self._emit({"bar": bar, "open": [what, total, unit]})
        try:
            yield advance
        finally:
            self._emit({"bar": bar})


class Replay:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._bars: dict[int, tuple[contextlib.ExitStack, Callable[[int], None]]] = {}

    def __call__(self, event: Json) -> None:
        match event:
            case {"say": text}:
                self._console.say(text)
            case {"warn": text}:
                self._console.warn(text)
            case {"started": run}:
                self._console.started(run)
            case {"finished": run}:
                self._console.finished(run)
            case {"bar": bar, "open": [what, total, unit]}:
                stack = contextlib.ExitStack()
                self._bars[bar] = stack, stack.enter_context(self._console.progress(what, total, unit))
            case {"bar": bar, "done": done} if bar in self._bars:
                self._bars[bar][1](done)
            case {"bar": bar} if bar in self._bars:
                self._bars.pop(bar)[0].close()

    def close(self) -> None:
        while self._bars:
            self._bars.popitem()[1][0].close()


def outcome_of(work: Callable[[], object]) -> Json:
    """What a piece of work on the box came to, in a form that `unwrap` turns back on the laptop."""
    try:
        return {"result": work()}
    except Refusal as refusal:
        return {"error": refusal.as_json()}
    except KeyboardInterrupt:
        return {"stopped": True}
    except Exception as error:
        cause = f"monte failed on the box: {type(error).__name__}: {error}"
        return {"error": Refusal("E_REMOTE", cause, "look at its disk and memory with monte box ssh").as_json()}


def unwrap(outcome: Json) -> Any:
    if error := outcome.get("error"):
        raise Refusal(error["code"], error["cause"], error["fix"])
    if outcome.get("stopped"):
        raise KeyboardInterrupt
    return outcome["result"]
