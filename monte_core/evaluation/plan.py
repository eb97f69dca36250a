"""From `monte eval`'s flags to a plan: which weights, on which exams, in which cohort."""

import attrs

from monte_core.api import EvalRequest, Host, Refusal, user_path
from monte_core.catalog.models import pin_model, relink
from monte_core.context import Context
from monte_core.evaluation.claim import claim_warnings, is_claim, plan_claim
from monte_core.evaluation.rivals import Lineup, RivalRequest, answering_rivals, line_up, require_new
from monte_core.evaluation.setup import EvalSetup, observe
from monte_core.evaluation.warm import WarmServer
from monte_core.evidence import gates, naming, sampling
from monte_core.evidence.history import Checkpoint, History
from monte_core.evidence.records import BASE, TARGET, EvalPlan, Exam, Experiment, ModelPin, PlannedExam
from monte_core.results.open_experiment import OpenExperiment

SMOKE_TASKS = 8


@attrs.frozen(kw_only=True)
class PreparedEval:
    """A plan, with what it takes to check and run it."""

    plan: EvalPlan
    request: EvalRequest
    opened: OpenExperiment
    setup: EvalSetup
    warnings: tuple[str, ...]
    warm: WarmServer

    @property
    def experiment(self) -> Experiment:
        """The experiment, with the rivals that this eval adds."""
        return self.opened.experiment.joined_by([self.plan.adds])

    @property
    def models(self) -> list[ModelPin]:
        """The pinned models that it serves."""
        plan, base = self.plan, self.experiment.model
        rivals = [one for one in answering_rivals(self.experiment, plan.exams) if one.model or one.uses_base]
        own = any((BASE if plan.checkpoint else TARGET) in exam.subjects for exam in plan.exams if not exam.baseline)
        return [base] * own + [rival.model or base for rival in rivals]

    @property
    def gpus(self) -> int | None:
        return self.setup.info.gpus

    @property
    def disk_bytes(self) -> int:
        # Each answer is held twice until the run ends, at some four bytes a token.
        sizes = (
            one.tasks * len(one.subjects) * (8 * min(one.sampling["max_tokens"], 2048) + 200) for one in self.plan.exams
        )
        return int(self.plan.repeats * sum(sizes))


def plan_eval(opened: OpenExperiment, request: EvalRequest, host: Host, warm: WarmServer) -> PreparedEval:
    """Decide which weights meet which exams in which cohort, or refuse."""
    history, experiment = opened.history, opened.experiment
    if adds := request.adds if isinstance(request, RivalRequest) else None:
        gates.require_no_ticket(history, "rivals")
        require_new(experiment, (rival.name for rival in adds.rivals))
        experiment = experiment.joined_by([adds])
    asked = {naming.find_exam(experiment, name).name for name in request.exams}
    exams = [exam for exam in experiment.exams if exam.name in asked]
    claiming = is_claim(history, request)
    _check_flags(request, exams, claiming=claiming)
    named = _named_checkpoint(opened, request)
    _check_frozen(opened.context, history, request)
    if claiming:
        gates.require_unclaimed(history)
    setup = observe(opened, request.serving, host, as_shown=claiming or adds is not None)
    gates.require_mock_agrees(history, mock=setup.info.mock, plugin=f"the serving stack {setup.serving.name}")
    checkpoint: Checkpoint | None
    claim, lineup = None, line_up(experiment, setup)
    if claiming:
        checkpoint, planned, claim = plan_claim(opened, setup, lineup, named, restart=request.restart)
    else:
        checkpoint, planned = _plan_ordinary(history, setup, request, named, exams, lineup)
    if adds and not any(rival in lineup.rivals for rival in adds.rivals):
        name = adds.rivals[0].name
        raise Refusal("E_REFUSAL", f"{name} cannot be scored: {lineup.left_out[name]}", "use --serving local or vllm")
    if request.failures_as_wrong and checkpoint is None:
        raise Refusal("E_REFUSAL", "a baseline must be complete", "drop --failures-as-wrong")
    if not setup.info.tools and (needy := [one.name for one in planned if setup.environments[one.name].needs_tools]):
        cause = f"{needy[0]} uses tools, and {setup.serving.name} as set up has none"
        raise Refusal("E_REFUSAL", cause, "see monte plugins")
    plan = EvalPlan(
        experiment=experiment.name,
        experiment_hash=history.experiment_hash,
        model=experiment.model.label,
        step=checkpoint.plan.step if checkpoint else 0,
        smoke=request.smoke,
        mock=setup.info.mock,
        label=request.label,
        notes=experiment.notes,
        checkpoint=checkpoint.name if checkpoint else None,
        weights=checkpoint.weights if checkpoint else experiment.model.weights,
        exams=tuple(planned),
        repeats=experiment.repeats,
        seed=experiment.seed,
        serving=setup.serving,
        cohort=setup.cohort,
        concurrency=request.concurrency or setup.info.concurrency,
        failures_as_wrong=request.failures_as_wrong,
        claim=claim,
        sends_tasks_to=_destinations(experiment, planned),
        adds=adds,
        left_out=lineup.left_out if claim or not checkpoint else {},
    )
    own = [one.name for one in planned if TARGET in one.subjects and not plan.smoke]
    retried = [name for name in own if history.first(plan.cohort, plan.checkpoint, name)]
    retry = f"this is a retry on {', '.join(retried)}: it will be kept, but only the first eval counts"
    warnings = [retry] if retried else []
    if claim and checkpoint:
        warnings += claim_warnings(opened, plan.cohort, checkpoint.name)
    return PreparedEval(plan=plan, request=request, opened=opened, setup=setup, warnings=tuple(warnings), warm=warm)


def _check_flags(request: EvalRequest, exams: list[Exam], *, claiming: bool) -> None:
    roles = {exam.role for exam in exams}
    clashes = {
        "--checkpoint and --step are two flags naming one target": request.checkpoint and request.step is not None,
        "a smoke run never touches a sealed exam": request.smoke and (claiming or "sealed" in roles),
        "--rebaseline scores the base model": request.rebaseline and (claiming or request.checkpoint or request.step),
        "a claim scores only sealed exams": claiming and roles - {"sealed"},
        "a claim scores the selected checkpoint, not the base model": claiming and request.step == 0,
    }
    for cause, clashing in clashes.items():
        if clashing:
            raise Refusal("E_REFUSAL", cause, "drop one of the flags")
    if request.restart and not claiming:
        raise Refusal("E_REFUSAL", "--restart redoes a claim", "add --claim, or drop --restart")
    if request.concurrency is not None and request.concurrency < 1:
        raise Refusal("E_REFUSAL", "--concurrency must be at least 1", "give a larger number")


def _named_checkpoint(opened: OpenExperiment, request: EvalRequest) -> Checkpoint | None:
    history = opened.history
    if request.checkpoint is not None:
        return naming.usable(history, naming.find_checkpoint(opened.scoreboard, request.checkpoint))
    return naming.usable(history, naming.checkpoint_at(history, request.step)) if request.step else None


def _check_frozen(context: Context, history: History, request: EvalRequest) -> None:
    experiment, measure = history.experiment, request.measure
    fields: list[tuple[str, object, object]]
    fields = [("repeats", measure.repeats, experiment.repeats), ("seed", measure.seed, experiment.seed)]
    for scope, values in sampling.asked(measure).items():
        frozen = naming.find_exam(experiment, scope).sampling if scope else experiment.sampling
        fields += [(field, sampling.merge(frozen, values)[field], frozen.get(field)) for field in values]
    if request.model is not None and not _is_frozen_model(context, history, request.model):
        fields.append(("model", request.model, experiment.model.label))
    for field, given, value in fields:
        if given is not None and given != value:
            cause = f"{field} is frozen as {value} in {experiment.name}, and cannot become {given}"
            fix = "drop the flag, or start a new experiment: monte experiment init --help"
            raise Refusal("E_FROZEN_FIELD", cause, fix)


def _is_frozen_model(context: Context, history: History, name: str) -> bool:
    frozen = history.experiment.model
    if name in (frozen.source, frozen.weights):
        return True
    if not user_path(name).is_dir() and name.partition("@")[0] != frozen.source:
        return False
    if (given := pin_model(context, name)).weights == frozen.weights:
        relink(context, frozen, given)
    return given.weights == frozen.weights


def _plan_ordinary(
    history: History,
    setup: EvalSetup,
    request: EvalRequest,
    named: Checkpoint | None,
    asked: list[Exam],
    lineup: Lineup,
) -> tuple[Checkpoint | None, list[PlannedExam]]:
    """Choose the target and the exams of an eval that is not the claim: a baseline, or a checkpoint's visible exams."""
    experiment, name, cohort = history.experiment, history.experiment.name, setup.cohort
    unscored = history.unscored(cohort)
    waiting = {exam.name: history.waiting(cohort, exam, lineup.rivals) for exam in experiment.exams}
    # After the ticket, the baseline is what it is.
    incomplete = unscored if history.tickets else [exam for exam in experiment.exams if waiting[exam.name]]
    if request.rebaseline and not incomplete:
        cause = "this cohort has its baseline, and a sealed exam is not scored twice"
        raise Refusal("E_REFUSAL", cause, "drop --rebaseline")
    if not request.rebaseline and not request.smoke:
        gates.require_comparable(history, cohort, setup.serving)
    checkpoint = named
    if named is None and request.step is None and not request.rebaseline and not incomplete and history.tips:
        checkpoint = naming.the_only(history, history.tips, "lineage tips")
    visible = experiment.with_role("visible", "guard")
    exams = asked or (incomplete if incomplete and checkpoint is None and not request.smoke else visible)
    for exam in exams:
        if exam.role == "sealed" and checkpoint:
            cause = f"{exam.name} is sealed, and nothing claims implicitly"
            raise Refusal("E_REFUSAL", cause, gates.towards_the_claim(history))
        if exam.role == "sealed" and exam not in incomplete:
            cause = f"{exam.name} is sealed, and has its one baseline in this cohort"
            raise Refusal("E_REFUSAL", cause, gates.towards_the_claim(history))
        if exam in unscored and not request.smoke:
            if checkpoint:
                raise Refusal("E_NO_BASELINE", f"{name} has no baseline on {exam.name}", f"monte eval {name}")
            gates.require_no_ticket(history, "baselines")
    filling = [] if checkpoint else unscored if request.smoke else incomplete
    planned = [PlannedExam.of(exam, *(waiting[exam.name] if exam in filling else [TARGET])) for exam in exams]
    smoke = [attrs.evolve(one, tasks=min(one.tasks, SMOKE_TASKS)) for one in planned]
    return checkpoint, smoke if request.smoke else planned


def _destinations(experiment: Experiment, planned: list[PlannedExam]) -> tuple[str, ...]:
    urls = [rival.url for rival in answering_rivals(experiment, planned)]
    urls += [experiment.exam(exam.name).grader.info.destination for exam in planned]
    return tuple(sorted({url for url in urls if url}))
