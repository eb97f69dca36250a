"""What `Workspace` is asked to do. The fields are the command line's flags."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

AGENT_PREFIX = "agent-"
"""Starts the name of every dataset that an agent adds, so that it cannot replace one that people use."""


@attrs.frozen(kw_only=True)
class Rows:
    """How to read a file's columns."""

    prompt_column: str | None = None
    answer_column: str | None = None
    id_column: str | None = None
    cluster_column: str | None = None
    system: str | None = None
    input_columns: Sequence[str] = ()
    """Columns whose text follows the prompt."""
    grader_columns: Sequence[str] = ()
    """Columns that no layout may show to the model."""
    choices_from: str | None = None
    """How a multiple-choice key names its option: counting from "0" or "1", or by its "text"."""
    first_answer: bool = False
    """Of a list of accepted answers, the first is the one to learn."""


@attrs.frozen(kw_only=True)
class Choice:
    """A plugin and its `K=V` options. Without a name, the options apply to the default plugin."""

    name: str | None = None
    options: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Measure:
    max_tokens: int | None = None
    temperature: float | None = None
    sampling: Mapping[str, Any] = attrs.field(factory=dict)
    """Keys are `K` or `ENV:K`."""
    repeats: int | None = None
    seed: int | None = None


@attrs.frozen(kw_only=True)
class InitRequest:
    name: str
    model: str
    visible: Sequence[str]
    sealed: Sequence[str]
    guards: Mapping[str, float] = attrs.field(factory=dict)
    rivals: Mapping[str, Mapping[str, str]] = attrs.field(factory=dict)
    must_beat: Sequence[str] = ()
    allow_other_grader: bool = False
    measure: Measure = attrs.field(factory=Measure)
    serving: Choice = attrs.field(factory=Choice)
    fair: str | None = None
    """A dataset or a training environment to build the fair rivals from."""
    metric: str | None = None
    """`macro_f1` or `balanced_accuracy`, to decide on in place of the mean reward."""
    slices: Sequence[str] = ()
    """Columns for whose values each delta is also given."""
    general: bool = False
    """Also report on the bundled exam of general knowledge."""
    chat_template: str | None = None
    """A Jinja file, to use in place of the model's own chat template."""
    reveal_sealed: bool = False
    """A visible exam may hold prompts that another experiment has sealed and not yet claimed on."""
    after: str | None = None
    """The experiment of the round before. No sealed exam may hold a prompt that it or an earlier round has seen."""


@attrs.frozen(kw_only=True)
class LaunchRequest:
    experiment: str
    smoke: bool = False
    push: bool = False
    remote: bool = False
    box: str | None = None
    """Which box; naming one implies `remote`."""
    label: str | None = None
    track: Sequence[str] = ()
    expect_hash: str | None = None
    agent: bool = False
    """The caller is not trusted: the launch needs an envelope, and may name no program or file."""
    reservation: str | None = None
    deadline: str | None = None
    """An envelope fills in these two, which then travel with the request to wherever it runs."""


@attrs.frozen(kw_only=True)
class EvalRequest(LaunchRequest):
    checkpoint: str | None = None
    step: int | None = None
    exams: Sequence[str] = ()
    claim: bool = False
    restart: bool = False
    rebaseline: bool = False
    failures_as_wrong: bool = False
    concurrency: int | None = None
    model: str | None = None
    measure: Measure = attrs.field(factory=Measure)
    serving: Choice = attrs.field(factory=Choice)


@attrs.frozen(kw_only=True)
class TrainRequest(LaunchRequest):
    recipe: str
    source: str | Sequence[str]
    """One source, or several to train on together."""
    steps: int | None = None
    epochs: float | None = None
    """Give one of these two."""
    mix: Mapping[str, float] = attrs.field(factory=dict)
    """By source, its share of the rows."""
    from_base: bool = False
    parent: str | None = None
    weights_from: str | None = None
    trainer: str | None = None
    settings: Mapping[str, Any] = attrs.field(factory=dict)
    launcher: Choice = attrs.field(factory=Choice)
    drop_overlap: bool = False

    @property
    def sources(self) -> Sequence[str]:
        return [self.source] if isinstance(self.source, str) else self.source


@attrs.frozen(kw_only=True)
class LoopRequest(TrainRequest):
    cycles: int
    concurrency: int | None = None
    serving: Choice = attrs.field(factory=Choice)
    patience: int | None = None
    keep: int | None = None


@attrs.frozen(kw_only=True)
class SweepRequest(LoopRequest):
    """`cycles` is how far the best trial goes. A sweep takes no `patience`."""

    grid: Mapping[str, Sequence[Any]]
    """`--try`: by setting, the values to try. They override `settings`."""
    trials: int | None = None
    parallel: int = 1
