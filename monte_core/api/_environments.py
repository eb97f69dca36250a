"""Environment formats."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

import attrs

from monte_core.api._errors import Json
from monte_core.api._grading import Answer, Grade, GraderInfo, Task
from monte_core.api._serving import Policy

if TYPE_CHECKING:
    from monte_core.api._host import Host


@attrs.frozen(kw_only=True)
class GraderPin:
    """A grader as it was frozen. Two are the same when name, options and `info.revision` are equal."""

    name: str
    options: Json = attrs.field(factory=dict)
    info: GraderInfo


@attrs.frozen(kw_only=True)
class Source:
    name: str
    """What followed `--eval` or `--training`."""
    kind: Literal["eval", "training"]
    tasks: Iterable[Task] | None = None
    """The rows, when `name` is a file."""
    grader: GraderPin | None = None
    """The `--grader`, when `name` is a file."""


@attrs.frozen(kw_only=True)
class Frozen:
    tasks: Iterable[Task]
    grader: GraderPin
    details: Json = attrs.field(factory=dict)
    """Facts for `env add` and `env show` to print, such as `domain`. They are not part of the fingerprint."""


@attrs.frozen(kw_only=True)
class Environment:
    name: str
    """`name@N`."""
    format: str
    folder: Path
    """Holds `tasks.jsonl` and the files that `freeze` wrote. Never write here: a new file counts as drift."""
    grader: GraderPin
    details: Json = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class EnvInfo:
    cohort: Json = attrs.field(factory=dict)
    needs_tools: bool = False
    regradable: bool = True
    """A stored answer can be graded again without the model."""
    one_turn: bool = True
    """One text reply can be graded, so that any trainer can use it as a reward."""
    turns: int = 1
    """The most completions in one rollout; it scales the rollout's deadline."""


@attrs.frozen(kw_only=True)
class Rollout:
    answer: Answer
    grade: Grade | None = None
    """Without one, the core stores the answer and then asks the session to grade it."""


class Session(Protocol):
    """An open environment. Raising `Refusal` ends the run; any other exception fails that one task."""

    async def rollout(self, task: Task, seed: int) -> Rollout: ...

    async def grade(self, task: Task, answer: Answer) -> Grade: ...


class EnvironmentFormat(Protocol):
    """Freezes and runs one kind of environment. See also `CanCreate`, `CanList` and `CanInstall`."""

    def freeze(self, source: Source, into: Path, host: "Host") -> Frozen:
        """Copy grader code and configs into the empty folder `into`. The core writes the tasks and hashes it all."""

    def describe(self, env: Environment, host: "Host") -> EnvInfo: ...

    def open(self, env: Environment, policy: Policy | None, host: "Host") -> AbstractAsyncContextManager[Session]:
        """Start the environment. Without a policy the session only grades."""
