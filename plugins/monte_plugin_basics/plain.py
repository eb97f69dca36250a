"""Plain environments: one reply to each row of a file, scored by a grader plugin."""

import contextlib
import json
from collections.abc import AsyncIterator
from pathlib import Path

import attrs

from monte_core import api
from monte_core.api import Answer, Environment, Grade, Grading, Host, Json, Policy, Refusal, Rollout, Task

_EXAMPLE_FILES = {
    "tasks.csv": """\
prompt,answer,also_accept
What is the capital of France? Answer with one word.,Paris,
How many legs does a spider have? Answer with one word.,eight,8
"Which is larger, the Sun or the Moon? Answer with one word.",Sun,the Sun
""",
    "grader.py": '''\
def grade(task: dict, answer: str) -> float:
    """`task` holds the row's columns, and `answer` is the model's reply. Higher is better."""
    accepted = [task["answer"], task.get("also_accept")]
    return float(answer.strip().rstrip(".").lower() in [text.lower() for text in accepted if text])
''',
}


class PlainFormat:
    def create(self, name: str, host: Host) -> Json:
        folder = Path(name)
        try:
            folder.mkdir()
        except OSError as error:
            raise Refusal("E_REFUSAL", f"cannot create {folder}/: {error.strerror}", "choose another name") from error
        for file, text in _EXAMPLE_FILES.items():
            (folder / file).write_text(text, encoding="utf-8")
        command = f"monte env add --eval {folder}/tasks.csv --grader {folder}/grader.py --as {name.replace('_', '-')}"
        return {"path": str(folder), "files": list(_EXAMPLE_FILES), "next": command}

    def freeze(self, source: api.Source, into: Path, host: Host) -> api.Frozen:
        if source.tasks is None or source.grader is None:
            raise Refusal("E_NOT_FOUND", f"there is no file {source.name}", "check the path")
        return api.Frozen(tasks=source.tasks, grader=source.grader)

    def describe(self, env: Environment, host: Host) -> api.EnvInfo:
        with (env.folder / "tasks.jsonl").open("rb") as tasks:
            return api.EnvInfo(needs_tools=any(b'"tools"' in line and json.loads(line).get("tools") for line in tasks))

    @contextlib.asynccontextmanager
    async def open(self, env: Environment, policy: Policy | None, host: Host) -> AsyncIterator["_Session"]:
        async with host.grader(env) as grader:
            yield _Session(policy, grader)


@attrs.frozen
class _Session:
    policy: Policy | None
    grader: Grading

    async def rollout(self, task: Task, seed: int) -> Rollout:
        assert self.policy, "this session only grades"
        return Rollout(answer=await self.policy.answer(task, seed))

    async def grade(self, task: Task, answer: Answer) -> Grade:
        return await self.grader.grade(task, answer)
