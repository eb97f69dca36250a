"""The `number` grader. It runs in a worker, since math-verify can be stopped only on a main thread."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import attrs

from monte_core.api import BadReference, CanFit, CanStart, GraderInfo, Host, Json
from monte_plugin_basics.graders import maths
from monte_plugin_basics.graders.file import QUEUED_DEADLINE, Worker


@attrs.frozen
class Number(CanFit, CanStart):
    info = GraderInfo(revision="1", range=(0, 1), needs_answer=True, deadline=QUEUED_DEADLINE)

    def fit(self, answers: list[str]) -> Json:
        for answer in answers:
            if fault := maths.fault_in_reference(answer):
                fix = "write it like 1234.5, 3/4 or $\\sqrt{2}$, or use --grader exact"
                raise BadReference(answer, fault, fix)
        return {}

    @contextlib.asynccontextmanager
    async def start(self, folder: Path, host: Host) -> AsyncIterator[Worker]:
        with contextlib.closing(Worker(Path(maths.__file__), folder, 300, host)) as worker:
            yield worker
