"""A plain `grade(task, answer)` function as a `Grader`."""

from collections.abc import Callable

import attrs

from monte_core.api import Answer, Grade, GraderInfo, Json, Task


@attrs.frozen
class FunctionGrader:
    function: Callable[[Json, str], float]
    info: GraderInfo = attrs.field(factory=GraderInfo)

    def grade(self, task: Task, answer: Answer) -> Grade:
        return Grade(reward=self.function({**task.as_row(), "prompt": task.prompt}, answer.text))
