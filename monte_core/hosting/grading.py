"""The one path by which an answer gets a reward: in evals, in training and in every check."""

import asyncio
import contextlib
import inspect
import math
import numbers
import threading
from collections.abc import AsyncIterator, Awaitable
from concurrent.futures import Future

import attrs

from monte_core.api import Answer, EnvInfo, Environment, Grade, Grader, Grading, Host, Policy, Refusal, Session, Task
from monte_core.api._grading import accepted_answers
from monte_core.context import Context
from monte_core.hosting.concurrency import each, run_async
from monte_core.hosting.log import explain


@attrs.frozen
class AsyncGrader:
    grader: Grader | Grading
    top: float | None = None
    """The highest reward, where the grader declares one."""

    async def grade(self, task: Task, answer: Answer) -> Grade:
        """Grade against each answer that the task accepts, and keep the best grade."""
        first = best = await self._grade(task, answer)
        for accepted in accepted_answers(task)[1:]:
            if best.reward != self.top:
                other = await self._grade(attrs.evolve(task, answer=accepted), answer)
                best = other if other.reward > best.reward else best
        # A task is counted under one label, whichever of its answers the reply gave.
        return (
            best if best is first or first.label is None else attrs.evolve(best, label=first.label, named=[first.label])
        )

    async def _grade(self, task: Task, answer: Answer) -> Grade:
        grade: Grade | Awaitable[Grade]
        if inspect.iscoroutinefunction(self.grader.grade):
            grade = self.grader.grade(task, answer)
        else:
            # A daemon thread of its own, so that a grader that hangs cannot keep monte from exiting.
            future: Future[Grade | Awaitable[Grade]] = Future()
            threading.Thread(target=self._grade_into, args=(future, task, answer), daemon=True).start()
            grade = await asyncio.wrap_future(future)
        return grade if isinstance(grade, Grade) else await grade

    def _grade_into(self, future: "Future[Grade | Awaitable[Grade]]", task: Task, answer: Answer) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(self.grader.grade(task, answer))
            except BaseException as error:
                future.set_exception(RuntimeError(explain(error)))


@attrs.frozen(kw_only=True)
class OpenEnvironment:
    env: Environment
    session: Session
    deadline: float

    async def grade(self, task: Task, answer: Answer) -> Grade:
        async with asyncio.timeout(self.deadline):
            return self.checked(await self.session.grade(task, answer))

    def checked(self, grade: Grade) -> Grade:
        reward, declared = _finite(grade.reward), self.env.grader.info.range
        if declared and not declared[0] <= reward <= declared[1]:
            raise ValueError(f"the grader gave {grade.reward}, outside its range {declared[0]:g} to {declared[1]:g}")
        if reward is grade.reward and not grade.parts:
            return grade
        parts = {str(name): _finite(value, f" for the part {name!r}") for name, value in grade.parts.items()}
        return attrs.evolve(grade, reward=reward, parts=parts)


def _finite(value: object, where: str = "") -> float:
    if not isinstance(value, float | numbers.Real) or not math.isfinite(value):
        raise ValueError(f"the grader gave {str(value)[:40]}{where}, which is not a finite number")
    return float(value)


def describe(context: Context, env: Environment, host: Host) -> EnvInfo:
    return context.registry.format(env.format).describe(env, host)


@contextlib.asynccontextmanager
async def open_environment(
    context: Context, env: Environment, host: Host, policy: Policy | None = None
) -> AsyncIterator[OpenEnvironment]:
    async with context.registry.format(env.format).open(env, policy, host) as session:
        deadline = context.settings.grade_timeout or env.grader.info.deadline
        yield OpenEnvironment(env=env, session=session, deadline=deadline)


def grade_all(
    context: Context, env: Environment, host: Host, answers: list[tuple[Task, Answer]]
) -> list[float | Exception]:
    """Return each answer's reward, or the error for which it has none."""
    return [one if isinstance(one, Exception) else one.reward for one in all_grades(context, env, host, answers)]


def all_grades(
    context: Context, env: Environment, host: Host, answers: list[tuple[Task, Answer]]
) -> list[Grade | Exception]:
    grades: dict[int, Grade | Exception] = {}

    async def grade_them() -> None:
        async with open_environment(context, env, host) as environment:

            async def grade_one(index: int) -> None:
                try:
                    grades[index] = await environment.grade(*answers[index])
                except Refusal:
                    raise
                except Exception as error:
                    grades[index] = error

            await each(range(len(answers)), grade_one, 16)

    run_async(grade_them())
    return [grades[index] for index in range(len(answers))]
