"""The one path by which an answer gets a reward: in evals, in training and in every check."""

import asyncio
import contextlib
import inspect
import math
import numbers
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import attrs

from monte_core.api import (
    Answer,
    EnvInfo,
    Environment,
    EnvironmentFormat,
    Grade,
    Grader,
    Host,
    Policy,
    Refusal,
    Session,
    Task,
)
from monte_core.catalog.site import Site

T = TypeVar("T")


def run_async(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's thread already has a loop.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, work).result()
    return asyncio.run(work)


async def each(items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """The first exception cancels the rest."""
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


def explain(error: BaseException) -> str:
    if isinstance(error, TimeoutError) and not error.args:
        return "no reply before the deadline"
    return error.cause if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"[:300]


@attrs.frozen
class AsyncGrader:
    grader: Grader

    async def grade(self, task: Task, answer: Answer) -> Grade:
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
        reward: object = grade.reward
        if not isinstance(reward, float | numbers.Real) or not math.isfinite(reward):
            raise ValueError(f"the grader gave {str(reward)[:40]}, which is not a finite number")
        declared = self.env.grader.info.range
        if declared and not declared[0] <= grade.reward <= declared[1]:
            raise ValueError(f"the grader gave {reward}, outside its range {declared[0]:g} to {declared[1]:g}")
        return grade if type(reward) is float else Grade(reward=float(grade.reward), note=grade.note)


def format_of(site: Site, env: Environment) -> EnvironmentFormat:
    plugin: EnvironmentFormat = site.registry.build("format", env.format)
    return plugin


def describe(site: Site, env: Environment, host: Host) -> EnvInfo:
    return format_of(site, env).describe(env, host)


@contextlib.asynccontextmanager
async def opened(
    site: Site, env: Environment, host: Host, policy: Policy | None = None
) -> AsyncIterator[OpenEnvironment]:
    async with format_of(site, env).open(env, policy, host) as session:
        yield OpenEnvironment(
            env=env, session=session, deadline=site.settings.grade_timeout or env.grader.info.deadline
        )


def grade_all(site: Site, env: Environment, host: Host, answers: list[tuple[Task, Answer]]) -> list[float | Exception]:
    """Each answer's reward, or why it has none."""
    rewards: dict[int, float | Exception] = {}

    async def grade_them() -> None:
        async with opened(site, env, host) as environment:

            async def grade_one(index: int) -> None:
                try:
                    rewards[index] = (await environment.grade(*answers[index])).reward
                except Refusal:
                    raise
                except Exception as error:
                    rewards[index] = error

            await each(range(len(answers)), grade_one, 16)

    run_async(grade_them())
    return [rewards[index] for index in range(len(answers))]
