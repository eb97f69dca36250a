"""How many runs and steps a launch may take, which is what it reserves."""

from monte_core.api import LaunchRequest, LoopRequest, Refusal, SweepRequest, TrainRequest
from monte_core.context import Context
from monte_core.envelopes.rules import Need
from monte_core.evidence import halving
from monte_core.evidence.history import History
from monte_core.hosting.host import temporary_host
from monte_core.results.open_experiment import OpenExperiment
from monte_core.sweeps.trials import plan_trials, typed_grid
from monte_core.training.plan import SMOKE_STEPS, plan_train


def need_of(context: Context, history: History, request: LaunchRequest) -> Need:
    if not isinstance(request, TrainRequest):
        return Need(runs=1)
    if not isinstance(request, LoopRequest):
        return Need(runs=1, steps=_steps(context, request))
    if request.smoke:
        return Need(runs=2, steps=SMOKE_STEPS if request.steps is None else _steps(context, request))
    # A loop also finishes a baseline that lacks only visible exams.
    lacking = ({exam.role for exam in history.unscored(cohort)} for cohort in history.cohorts)
    baseline = any(roles and "sealed" not in roles for roles in lacking)
    if isinstance(request, SweepRequest):
        need = _left_of_sweep(context, request)
        return Need(runs=need.runs + baseline, steps=need.steps)
    cycles = max(request.cycles, 0)
    return Need(runs=2 * cycles + baseline, steps=cycles * _steps(context, request))


def _steps(context: Context, request: TrainRequest) -> int:
    if request.epochs is None:
        steps = max(request.steps or 0, 0)
        return min(steps, SMOKE_STEPS) if request.smoke else steps
    with temporary_host(context) as host:
        return plan_train(OpenExperiment(context, request.experiment), request, host, needs_baseline=False).plan.steps


def _left_of_sweep(context: Context, request: SweepRequest) -> Need:
    """Count only what an interrupted sweep has left, so that the envelope which began it can finish it."""
    try:
        with temporary_host(context) as host:
            trials = plan_trials(OpenExperiment(context, request.experiment), request, host)
    except Refusal:
        # A box may have a trainer that this machine lacks.
        if request.steps is None or not (request.remote or request.box):
            raise
        size = halving.grid_size(typed_grid(request))
        chunks = halving.chunks_in(halving.rungs(request.trials or size, request.cycles))
        return Need(runs=2 * chunks, steps=chunks * max(request.steps, 0))
    sweep = trials.standings()
    return Need(runs=2 * sweep.chunks_left + sweep.unscored, steps=trials.steps_left(sweep))
