"""`monte loop`: a missing baseline, then chunk-and-eval cycles along one branch, as ordinary runs. It never claims."""

import attrs

from monte_core.api import EvalRequest, Json, LaunchRequest, LoopRequest, Refusal, TrainRequest
from monte_core.catalog.site import Site
from monte_core.evidence.records import EvalPlan, TrainPlan
from monte_core.runs.eval_plan import EvalLaunch
from monte_core.runs.launch import Launching, launching
from monte_core.runs.train_plan import TrainLaunch


def launch_loop(site: Site, request: LoopRequest, *, dry: bool, yes: bool) -> Json:
    """The runs that it made, or with `dry` its plan."""
    if request.cycles < 1:
        raise Refusal("E_REFUSAL", "--cycles must be at least 1", "give a larger number")
    train = TrainRequest(**_fields(TrainRequest, request))
    evaluate = EvalRequest(**_fields(LaunchRequest, request), serving=request.serving, concurrency=request.concurrency)
    with launching(site, request.experiment, dry=dry) as command:
        history = command.history(request)
        chunk = command.prepare(train, history, needs_baseline=False)
        # Planning the base model's eval checks the cohort, and finds what its baseline lacks.
        base = command.prepare(attrs.evolve(evaluate, step=0), history)
        assert isinstance(base, EvalLaunch)
        assert isinstance(chunk, TrainLaunch)
        _require_one_kind(base.plan, chunk.plan)
        baseline = base if request.smoke or history.unscored(base.plan.cohort) else None
        plan = {
            "kind": "loop",
            "experiment": request.experiment,
            "cycles": 1 if request.smoke else request.cycles,
            "baseline": baseline.plan if baseline else None,
            "train": chunk.plan,
            "serving": base.plan.serving,
            "cohort": base.plan.cohort,
            "sends_tasks_to": base.plan.sends_tasks_to,
        }
        preview = command.approve(request, plan, chunk.warnings, yes=yes)
        if dry:
            return preview
        runs = [command.execute(evaluate, baseline)] if baseline else []
        if request.smoke:
            return {"runs": [*runs, _run(command, train)]}
        # What was approved is pinned, so that a version added meanwhile cannot slip in.
        train = attrs.evolve(train, source=chunk.plan.source, trainer=chunk.plan.trainer)
        serving = attrs.evolve(request.serving, name=base.plan.serving.name, options=base.plan.serving.options)
        for _ in range(request.cycles):
            runs.append(_run(command, train))
            checkpoint = runs[-1]["checkpoint"]
            runs.append(_run(command, attrs.evolve(evaluate, checkpoint=checkpoint, serving=serving)))
            train = attrs.evolve(train, from_base=False, weights_from=None, parent=checkpoint)
        return {"runs": runs}


def _fields(cls: type, request: LoopRequest) -> Json:
    return {name: getattr(request, name) for name in attrs.fields_dict(cls)} | {"expect_hash": None}


def _run(command: Launching, request: LaunchRequest) -> Json:
    return command.execute(request, command.prepare(request, command.history(request)))


def _require_one_kind(evaluation: EvalPlan, training: TrainPlan) -> None:
    if evaluation.mock != training.mock:
        cause = (
            f"an experiment is all mock or all real, and this mixes {evaluation.serving.name} and {training.trainer}"
        )
        raise Refusal("E_REFUSAL", cause, "give both --serving mock and --trainer mock, or neither")
