"""`monte loop`: a missing baseline, then chunk-and-eval cycles along one branch, as ordinary runs. It never claims.

Once approved, a loop reads no recipe file and resolves no name again, so nothing can change under it.
"""

from typing import TYPE_CHECKING, Literal, TypedDict

import attrs

from monte_core import views
from monte_core.api import Choice, EvalRequest, Json, LaunchRequest, LoopRequest, Refusal, TrainRequest
from monte_core.catalog import sources
from monte_core.evaluation.plan import PreparedEval
from monte_core.evidence import gates
from monte_core.evidence.records import EvalPlan, PluginSpec, TrainPlan
from monte_core.training.plan import PreparedChunk

if TYPE_CHECKING:
    from monte_core.launch.pipeline import Pipeline


class LoopRuns(TypedDict):
    runs: list[views.Run]


@attrs.frozen(kw_only=True)
class LoopPlan:
    """What is shown, hashed and approved. Only its runs' own plans are stored."""

    kind: Literal["loop"] = "loop"
    experiment: str
    cycles: int
    baseline: EvalPlan | None
    train: TrainPlan
    serving: PluginSpec
    cohort: Json
    sends_tasks_to: tuple[str, ...]


@attrs.frozen(kw_only=True)
class PreparedLoop:
    plan: LoopPlan
    base: PreparedEval
    first_chunk: PreparedChunk
    warnings: tuple[str, ...]


def plan_loop(pipeline: "Pipeline", request: LoopRequest) -> PreparedLoop:
    if request.cycles < 1:
        raise Refusal("E_REFUSAL", "--cycles must be at least 1", "give a larger number")
    chunk = pipeline.prepare(TrainRequest(**_fields(TrainRequest, request)), needs_baseline=False)
    # Planning the base model's eval checks the cohort, and finds what its baseline lacks.
    shared = _fields(LaunchRequest, request)
    base = pipeline.prepare(EvalRequest(**shared, step=0, serving=request.serving, concurrency=request.concurrency))
    assert isinstance(base, PreparedEval) and isinstance(chunk, PreparedChunk)
    serving = base.plan.serving
    if base.plan.mock != chunk.plan.mock:
        cause = f"an experiment is all mock or all real, and this mixes {serving.name} and {chunk.plan.trainer}"
        raise Refusal("E_REFUSAL", cause, "give both --serving mock and --trainer mock, or neither")
    plan = LoopPlan(
        experiment=request.experiment,
        cycles=1 if request.smoke else request.cycles,
        baseline=base.plan if request.smoke or _fills_a_gap(base) else None,
        train=chunk.plan,
        serving=serving,
        cohort=base.plan.cohort,
        sends_tasks_to=base.plan.sends_tasks_to,
    )
    return PreparedLoop(plan=plan, base=base, first_chunk=chunk, warnings=chunk.warnings)


def _fills_a_gap(base: PreparedEval) -> bool:
    """Say whether an eval of the base model scores anything that the baseline lacks."""
    history, plan = base.opened.history, base.plan
    return any(not history.first(plan.cohort, None, exam.name, one) for exam in plan.exams for one in exam.subjects)


def run_loop(pipeline: "Pipeline", loop: PreparedLoop, *, yes: bool) -> LoopRuns:
    """Run the approved baseline and first chunk as they are. Each later chunk continues the one before, unchanged."""
    plan, chunk, opened = loop.plan, loop.first_chunk, pipeline.opened
    runs = [pipeline.execute(loop.base)] if plan.baseline else []
    if plan.baseline and not plan.train.smoke and opened.scoreboard.advice(plan.cohort):
        # The plan could not say this, so whoever is watching gets to think again.
        opened.context.confirm("train anyway?", yes=yes or not opened.context.console.interactive)
    # The approval and the baseline may have taken hours.
    pipeline.catch_up(chunk.request)
    gates.require_no_ticket(opened.history, "training")
    sources.require_intact(opened.context, chunk.manifest, "E_PREFLIGHT")
    pipeline.check(chunk)
    runs.append(pipeline.execute(chunk))
    if plan.train.smoke:
        return {"runs": runs}

    def run_next(request: LaunchRequest) -> None:
        pipeline.catch_up(request)
        runs.append(pipeline.execute(pipeline.prepare(request)))

    serving = Choice(name=plan.serving.name, options=plan.serving.options)
    for cycle in range(1, plan.cycles + 1):
        checkpoint = runs[-1]["checkpoint"]
        run_next(attrs.evolve(loop.base.request, step=None, checkpoint=checkpoint, serving=serving))
        if cycle < plan.cycles:
            run_next(_continuing(chunk, checkpoint))
    return {"runs": runs}


def _continuing(first: PreparedChunk, parent: str | None) -> TrainRequest:
    """Ask for the chunk after `parent`, from which the settings, the seed and the trainer are inherited."""
    plan = first.plan
    launcher = Choice(name=plan.launcher.name, options=plan.launcher.options)
    request = attrs.evolve(first.request, from_base=False, weights_from=None, parent=parent)
    return attrs.evolve(request, recipe=plan.algorithm, settings={}, source=plan.source, launcher=launcher)


def _fields(cls: type, request: LoopRequest) -> Json:
    return {name: getattr(request, name) for name in attrs.fields_dict(cls)} | {"expect_hash": None}
