"""The process that runs a grader file: `worker.py GRADER.py TASKS.jsonl`. One JSON line in, one JSON line out.

It imports nothing of monte's, so that it starts quickly.
"""

import functools
import importlib.util
import inspect
import json
import math
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _column(name: object) -> str:
    return "_".join(str(name).casefold().split())


@functools.cache
def _all_columns() -> set[str]:
    with Path(sys.argv[2]).open(encoding="utf-8") as tasks:
        return {name for line in tasks for name in json.loads(line)}


class _Task(dict[str, Any]):
    """A row that finds a column however it is spelled. A cell that is blank here but filled in other rows is ""."""

    def __missing__(self, name: str) -> Any:
        if name in self or _column(name) in _all_columns():
            return self.get(name, "")
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(_column(name))

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(_column(name), default)


def _load(path: str) -> Callable[..., Any]:
    spec = importlib.util.spec_from_file_location("grader", path)
    assert spec and spec.loader
    module = sys.modules["grader"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(grade := getattr(module, "grade", None)):
        raise AttributeError("the file defines no function named grade")
    try:
        inspect.signature(grade).bind({}, "")
    except TypeError:
        raise TypeError("grade must take two arguments, task and answer") from None
    return grade  # type: ignore[no-any-return]


def _grade(grade: Callable[..., Any], request: dict[str, Any]) -> dict[str, Any]:
    graded = grade(_Task(request["task"]), request["answer"])
    if inspect.iscoroutine(graded):
        import asyncio

        graded = asyncio.run(graded)
    parts = dict(graded) if isinstance(graded, dict) else {"reward": graded}
    if "reward" not in parts:
        raise TypeError('grade returned a dict without "reward"')
    reward, parts = _number(parts.pop("reward")), parts.pop("parts", {}) | parts
    return {"reward": reward, "parts": {str(name): _number(one, f" for {name!r}") for name, one in parts.items()}}


def _number(value: Any, where: str = "") -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"grade returned {type(value).__name__}{where}, not a number")
    if not math.isfinite(value):
        raise ValueError(f"grade returned {value}{where}, not a finite number")
    return float(value)


def _describe(error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == sys.argv[1]]
    return f"{type(error).__name__}: {str(error)[:300]}" + (f", at line {lines[-1]}" if lines else "")


def main() -> None:
    # The pipes move to descriptors of their own, so that what the grader prints or reads cannot touch them.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(**fields: object) -> None:
        print(json.dumps(fields), file=replies, flush=True)

    try:
        grade = _load(sys.argv[1])
    except (Exception, SystemExit) as error:
        reply(error=_describe(error))
        return
    reply()
    for line in requests:
        try:
            reply(**_grade(grade, json.loads(line)))
        except (Exception, SystemExit) as error:
            reply(error=_describe(error))


if __name__ == "__main__":
    main()
