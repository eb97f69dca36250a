"""A trainer's `grader_url`: the frozen grader, reached by the same path as in an eval."""

import asyncio
import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from monte_core.api import Environment, Json, Task
from monte_core.evidence.chat_rules import read_reply
from monte_core.evidence.records import Experiment
from monte_core.hosting.concurrency import run_async
from monte_core.hosting.grading import open_environment
from monte_core.hosting.host import RunHost
from monte_core.hosting.loopback import endpoint
from monte_core.results.result_files import read_lines


@contextlib.contextmanager
def reward_endpoint(env: Environment, rows: Path, experiment: Experiment, address: str, host: RunHost) -> Iterator[str]:
    """Serve the grader and yield its URL. It gets a thread of its own, because the trainer keeps this one."""
    tasks = {row["id"]: row for row in read_lines(rows)}
    url: Future[str] = Future()
    finished: Future[None] = Future()

    async def serve() -> None:
        async with open_environment(host.context, env, host) as environment:

            async def reward(request: Json) -> Json:
                task = Task.from_row(tasks[request["task_id"]])
                answer = read_reply(
                    experiment.chat, request["text"], request.get("tool_calls"), exam=experiment.dev.name
                )
                return {"reward": (await environment.grade(task, answer)).reward}

            async with endpoint("", reward, address) as served:
                url.set_result(served)
                await asyncio.wrap_future(finished)

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(run_async, serve())
        serving.add_done_callback(lambda done: None if url.done() else url.set_exception(done.exception()))
        try:
            yield url.result()
        finally:
            finished.set_result(None)
