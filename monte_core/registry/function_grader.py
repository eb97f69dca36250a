"""A plain `grade(task, answer)` function as a `Grader`."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from monte_core.api import Answer, Grade, GraderInfo, Json, Task


@attrs.frozen
class FunctionGrader:
    function: Callable[[Json, str], float | Mapping[str, Any]]
    info: GraderInfo = attrs.field(factory=GraderInfo)

    def grade(self, task: Task, answer: Answer) -> Grade:
        graded = self.function({**task.as_row(), "prompt": task.prompt}, answer.text)
        if not isinstance(graded, Mapping):
            return Grade(reward=graded)
        parts = dict(graded)
        if "reward" not in parts:
            raise TypeError('grade returned a dict without "reward"')
        return Grade(reward=parts.pop("reward"), parts=parts.pop("parts", {}) | parts)
