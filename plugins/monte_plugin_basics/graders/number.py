"""The `number` grader. It runs in a worker, since math-verify can be stopped only on a main thread."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from types import ModuleType
from typing import ClassVar

import attrs

from monte_core.api import BadReference, CanFit, CanStart, GraderInfo, HasRevisions, Host, Json
from monte_plugin_basics.graders import amounts, maths
from monte_plugin_basics.graders.file import QUEUED_DEADLINE, Worker


@attrs.frozen
class _FirstRevision(CanFit, CanStart):
    rule: ClassVar[ModuleType] = maths
    info = GraderInfo(revision="1", range=(0, 1), needs_answer=True, deadline=QUEUED_DEADLINE)

    def fit(self, answers: list[str]) -> Json:
        for answer in answers:
            if fault := self.rule.fault_in_reference(answer):
                fix = "write it like 1234.5, 3/4 or $\\sqrt{2}$, or use --grader exact"
                raise BadReference(answer, fault, fix)
        return {}

    @contextlib.asynccontextmanager
    async def start(self, folder: Path, host: Host) -> AsyncIterator[Worker]:
        with contextlib.closing(Worker(Path(str(self.rule.__file__)), folder, 300, host)) as worker:
            yield worker


@attrs.frozen
class Number(_FirstRevision, HasRevisions):
    rule: ClassVar[ModuleType] = amounts
    info = attrs.evolve(_FirstRevision.info, revision="2")

    def earlier(self) -> list[CanStart]:
        return [_FirstRevision()]
