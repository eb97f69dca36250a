"""What an experiment writes down. A stored field never changes its meaning, and a new one needs a default."""

import hashlib
from typing import Any, Literal

import attrs
import rfc8785

from monte_core.api import Algorithm, GraderPin, Json

Role = Literal["visible", "sealed", "guard"]
Ending = Literal["succeeded", "failed", "stopped", "abandoned"]

TARGET = "target"
BASE = "base"
RIVAL = "rival:"


def hash_bytes(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def hash_json(value: Any) -> str:
    return hash_bytes(rfc8785.dumps(value))


@attrs.frozen(kw_only=True)
class File:
    hash: str
    size: int


Files = dict[str, File]


def hash_files(files: Files) -> str:
    return hash_json({path: file.hash for path, file in files.items()})


def bare_name(source: str) -> str:
    """Return the `name` of `name@N`."""
    return source.partition("@")[0]


def total_size(files: Files) -> int:
    return sum(file.size for file in files.values())


@attrs.frozen(kw_only=True)
class PluginSpec:
    """A plugin and the options that the user gave it."""

    name: str
    options: Json = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class ModelPin:
    """A model as frozen: a hub commit or a folder's files. With neither, it is only a name for a mock experiment."""

    source: str
    revision: str | None = None
    files: Files = attrs.field(factory=dict)
    size: int = 0

    @property
    def weights(self) -> str:
        return hash_files(self.files) if self.files else f"{self.source}@{self.revision}"

    @property
    def label(self) -> str:
        if self.files:
            return f"{self.source.rpartition('/')[2]} (folder {self.weights[7:19]})"
        return self.weights if self.revision else self.source


@attrs.frozen(kw_only=True)
class Exam:
    name: str
    role: Role
    fingerprint: str
    tasks: int
    clusters: int
    grader: GraderPin
    sampling: Json
    margin: float | None = None


@attrs.frozen(kw_only=True)
class Rival:
    name: str
    model: ModelPin | None = None
    system: str | None = None
    url: str | None = None
    hosted_model: str | None = None
    key_env: str | None = None


@attrs.frozen(kw_only=True)
class Experiment:
    id: str
    name: str
    generation: int
    """Counts the experiments that have had this name."""
    created: str
    model: ModelPin
    exams: tuple[Exam, ...]
    sampling: Json
    repeats: int
    seed: int
    rivals: tuple[Rival, ...] = ()
    must_beat: tuple[str, ...] = ()
    allow_other_grader: bool = False
    serving: PluginSpec | None = None

    def with_role(self, *roles: Role) -> list[Exam]:
        return [exam for exam in self.exams if exam.role in roles]

    def exam(self, name: str) -> Exam:
        return next(exam for exam in self.exams if exam.name == name)

    @property
    def rival_subjects(self) -> tuple[str, ...]:
        return tuple(RIVAL + rival.name for rival in self.rivals)

    @property
    def dev(self) -> Exam:
        return self.with_role("visible")[0]

    @property
    def test(self) -> Exam:
        return self.with_role("sealed")[0]


@attrs.frozen(kw_only=True)
class BasePlan:
    format: int = 1
    experiment: str
    experiment_hash: str
    model: str
    step: int
    smoke: bool = False
    mock: bool = False
    label: str | None = None


@attrs.frozen(kw_only=True)
class PlannedExam:
    name: str
    role: Role
    tasks: int
    sampling: Json
    subjects: tuple[str, ...] = (TARGET,)
    """Who answers it in this run: `target`, and perhaps `base` and `rival:NAME`."""
    baseline: str | None = None
    """In a claim, the run whose answers are the other side of the pair. They are not asked for again."""

    @classmethod
    def of(cls, exam: Exam, *subjects: str, baseline: str | None = None) -> "PlannedExam":
        return cls(
            name=exam.name,
            role=exam.role,
            tasks=exam.tasks,
            sampling=exam.sampling,
            subjects=subjects,
            baseline=baseline,
        )


@attrs.frozen(kw_only=True)
class PlannedClaim:
    attempt: int
    other_claims: int
    visible_uses: int


@attrs.frozen(kw_only=True)
class EvalPlan(BasePlan):
    kind: Literal["eval"] = "eval"
    checkpoint: str | None
    weights: str
    exams: tuple[PlannedExam, ...]
    repeats: int
    seed: int
    serving: PluginSpec
    cohort: Json
    concurrency: int
    failures_as_wrong: bool = False
    claim: PlannedClaim | None = None
    sends_tasks_to: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class TrainPlan(BasePlan):
    kind: Literal["train"] = "train"
    algorithm: Algorithm
    trainer: str
    settings: Json
    seed: int
    source: str
    source_fingerprint: str
    rows: int
    dropped_rows: int = 0
    start_step: int
    parent: str | None = None
    parent_weights: str | None = None
    resume: bool = False
    stage_start: int = 0
    reference: str | None = None
    """The checkpoint that this stage began from."""
    teacher: ModelPin | None = None
    launcher: PluginSpec
    facts: Json = attrs.field(factory=dict)


Plan = EvalPlan | TrainPlan


@attrs.frozen(kw_only=True)
class Started:
    id: str
    config_hash: str
    time: str
    machine: str
    pid: int
    box: str | None = None
    commit: str | None = None
    """The git commit that a remote run was started in."""
    reservation: str | None = None
    """Under an envelope, the launch that it is charged to."""
    in_thread: bool = False
    """It runs outside its process's main thread, so a signal would end the process and not the run."""


@attrs.frozen(kw_only=True)
class Result:
    exam: str
    subject: str
    path: str
    file: File
    tasks: int
    truncated: int
    failed: int
    score: float
    low: float | None
    high: float | None
    answers: str
    """A hash of every answer's text."""


@attrs.frozen(kw_only=True)
class Outcome:
    id: str
    config_hash: str
    status: Ending
    time: str
    seconds: float | None = None
    error: Json | None = None
    warnings: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()
    checkpoint: Files = attrs.field(factory=dict)
    metrics: File | None = None
    reused: int = 0
    adopted: str | None = None
    estimated_seconds: float | None = None


@attrs.frozen(kw_only=True)
class Ticket:
    experiment_id: str
    attempt: int
    time: str
    machine: str
    run: str
    checkpoint: str
    weights: str
    cohort: Json
    serving: PluginSpec
    supporting_runs: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Usage:
    """The prompt keys that an experiment's exams hold, space-separated. It outlives the experiment."""

    experiment_id: str
    sealed: str
    visible: str


@attrs.frozen(kw_only=True)
class Lost:
    checkpoint: str
    time: str


@attrs.frozen(kw_only=True)
class Promotion:
    dest: str
    time: str
