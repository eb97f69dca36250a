"""`monte loop`: a missing baseline, then chunk-and-eval cycles along one branch, as ordinary runs. It never claims.

Once approved, a loop reads no recipe file and resolves no name again, so nothing can change under it.
Its runs are marked with a key, by which the same command finds an interrupted loop and finishes it.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, TypedDict

import attrs

from monte_core import views
from monte_core.api import Choice, EvalRequest, Json, LaunchRequest, LoopRequest, Refusal, TrainRequest
from monte_core.catalog import sources
from monte_core.evaluation.plan import PreparedEval
from monte_core.evidence import gates
from monte_core.evidence.loops import Resumed, interrupted
from monte_core.evidence.records import SPARSE, EvalPlan, InLoop, Plan, PluginSpec, TrainPlan, hash_json
from monte_core.hosting.log import Log
from monte_core.launch.preflight import Prepared
from monte_core.launch.pushing import push_weights
from monte_core.ledger.encoding import stored_form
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
    resumes: Resumed | None = attrs.field(default=None, metadata=SPARSE)


@attrs.frozen(kw_only=True)
class PreparedLoop:
    plan: LoopPlan
    base: PreparedEval
    first_chunk: PreparedChunk
    warnings: tuple[str, ...]
    key: str

    @property
    def first_plan(self) -> Plan:
        """The plan of its first run, or one of that kind."""
        scores_first = self.plan.baseline or (self.plan.resumes and not self.plan.resumes.scored)
        return self.base.plan if scores_first else self.first_chunk.plan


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
    # The source's fingerprint is in the plan, so its name need not be.
    key = hash_json([request.cycles, stored_form(attrs.evolve(chunk.plan, source=""))])
    resumes, train = _find_interrupted(pipeline, key), chunk.plan
    if resumes and resumes.chunks < request.cycles:
        chunk = pipeline.prepare(_continuing(chunk, resumes.checkpoint), needs_baseline=False)
        assert isinstance(chunk, PreparedChunk)
        train = chunk.plan
    elif resumes:
        train = pipeline.opened.history.checkpoints[resumes.checkpoint].plan
    plan = LoopPlan(
        experiment=request.experiment,
        cycles=1 if request.smoke else request.cycles,
        baseline=base.plan if request.smoke or _fills_a_gap(base) else None,
        train=train,
        serving=serving,
        cohort=base.plan.cohort,
        sends_tasks_to=base.plan.sends_tasks_to,
        resumes=resumes,
    )
    return PreparedLoop(plan=plan, base=base, first_chunk=chunk, warnings=chunk.warnings, key=key)


def _find_interrupted(pipeline: "Pipeline", key: str) -> Resumed | None:
    """Look for this loop among the runs made here and on boxes. Another person's is theirs to finish."""
    history, ledger, on_box = pipeline.opened.history, pipeline.opened.context.ledger, os.environ.get("MONTE_BOX")
    marked = (run for run in history.runs if run.started.loop and run.started.loop.key == key)
    return interrupted(history, [run for run in marked if on_box or run.started.box or ledger.owns(run)])


def _fills_a_gap(base: PreparedEval) -> bool:
    """Say whether an eval of the base model scores anything that the baseline lacks."""
    history, plan = base.opened.history, base.plan
    return any(not history.first(plan.cohort, None, exam.name, one) for exam in plan.exams for one in exam.subjects)


def run_loop(pipeline: "Pipeline", loop: PreparedLoop, *, yes: bool) -> LoopRuns:
    """Run a loop. Why it ended between two runs goes in the last one's log, since nobody may be watching."""
    runs: list[views.Run] = []
    try:
        runs.extend(_cycles(pipeline, loop, yes=yes))
    except Refusal as refusal:
        folders = pipeline.opened.context.ledger.run_folders(loop.plan.experiment)
        if runs and folders and folders[-1].id == runs[-1]["id"]:
            with contextlib.suppress(OSError):
                Log(folders[-1].log).write(f"the loop ended here: {refusal}\n")
        raise
    return {"runs": runs}


def _cycles(pipeline: "Pipeline", loop: PreparedLoop, *, yes: bool) -> Iterator[views.Run]:
    """Run the approved baseline and first chunk as they are. Each later chunk continues the one before, unchanged."""
    plan, first, opened = loop.plan, loop.first_chunk, pipeline.opened
    serving = Choice(name=plan.serving.name, options=plan.serving.options)

    def execute(prepared: Prepared, cycle: int) -> views.Run:
        place = InLoop(key=loop.key, cycles=plan.cycles, cycle=cycle, source=first.plan.source)
        return pipeline.execute(prepared, None if first.plan.smoke else place)

    def run_next(request: LaunchRequest, cycle: int) -> views.Run:
        pipeline.catch_up(request)
        return execute(pipeline.prepare(request), cycle)

    def score(checkpoint: str | None, cycle: int) -> views.Run:
        return run_next(attrs.evolve(loop.base.request, step=None, checkpoint=checkpoint, serving=serving), cycle)

    if plan.baseline:
        yield execute(loop.base, 0)
        if not first.plan.smoke and opened.scoreboard.advice(plan.cohort):
            # The plan could not say this, so whoever is watching gets to think again.
            opened.context.confirm("train anyway?", yes=yes or not opened.context.console.interactive)
    done, checkpoint = (plan.resumes.chunks, plan.resumes.checkpoint) if plan.resumes else (0, None)
    if plan.resumes and not plan.resumes.scored:
        yield score(checkpoint, done)
        if first.request.push:
            push_weights(opened, [opened.history.checkpoints[plan.resumes.checkpoint]])
    for cycle in range(done + 1, plan.cycles + 1):
        if cycle == done + 1:
            # The approval and the baseline may have taken hours.
            pipeline.catch_up(first.request)
            gates.require_no_ticket(opened.history, "training")
            sources.require_intact(opened.context, first.manifest, "E_PREFLIGHT")
            pipeline.check(first)
            chunk = execute(first, cycle)
        else:
            chunk = run_next(_continuing(first, checkpoint), cycle)
        yield chunk
        if not first.plan.smoke:
            yield score(checkpoint := chunk["checkpoint"], cycle)


def _continuing(first: PreparedChunk, parent: str | None) -> TrainRequest:
    """Ask for the chunk after `parent`, from which the settings, the seed and the trainer are inherited."""
    plan = first.plan
    launcher = Choice(name=plan.launcher.name, options=plan.launcher.options)
    request = attrs.evolve(first.request, from_base=False, weights_from=None, parent=parent)
    return attrs.evolve(request, recipe=plan.algorithm, settings={}, source=plan.source, launcher=launcher)


def _fields(cls: type, request: LoopRequest) -> Json:
    return {name: getattr(request, name) for name in attrs.fields_dict(cls)} | {"expect_hash": None}
