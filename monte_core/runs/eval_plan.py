"""From `monte eval`'s flags to a plan: which weights, on which exams, in which cohort."""

from pathlib import Path

import attrs

from monte_core.api import Choice, EnvInfo, EvalRequest, Host, Json, Refusal, ServingStack, StackInfo
from monte_core.catalog import sources
from monte_core.catalog.models import pin_model
from monte_core.catalog.site import Site
from monte_core.evidence import gates, naming, sampling
from monte_core.evidence.history import Checkpoint, History
from monte_core.evidence.records import BASE, RIVAL, TARGET, EvalPlan, Exam, PlannedClaim, PlannedExam, Selected
from monte_core.ledger.manifests import Manifest, Ref
from monte_core.ledger.records import stored_form
from monte_core.runs.grading import describe
from monte_core.runs.pairing import Pairing

SMOKE_TASKS = 8


@attrs.frozen(kw_only=True)
class Setup:
    """What this machine would evaluate with."""

    serving: Selected
    stack: ServingStack
    info: StackInfo
    manifests: dict[str, Manifest]
    environments: dict[str, EnvInfo]

    @property
    def cohort(self) -> Json:
        fields = {key: value for info in self.environments.values() for key, value in info.cohort.items()}
        cohort: Json = stored_form({**fields, **self.info.cohort, "serving": self.serving.name})
        return cohort


@attrs.frozen(kw_only=True)
class EvalLaunch:
    plan: EvalPlan
    history: History
    setup: Setup
    warnings: tuple[str, ...] = ()


def pinned_exams(site: Site, history: History) -> dict[str, Manifest]:
    """Every exam of the experiment, as it was frozen."""
    manifests = {}
    for exam in history.experiment.exams:
        manifests[exam.name] = sources.intact(site, Ref.exam(exam.name), "E_PREFLIGHT")
        if manifests[exam.name].fingerprint != exam.fingerprint:
            cause = (
                f"{exam.name} has the fingerprint {manifests[exam.name].fingerprint}, not {exam.fingerprint} as frozen"
            )
            raise Refusal("E_PREFLIGHT", cause, f"monte env install {exam.name} --force")
    return manifests


def is_claim(history: History, request: EvalRequest) -> bool:
    """Asked for by `--claim`, or by naming both a checkpoint and a sealed exam."""
    sealed = any(naming.find_exam(history.experiment, name).role == "sealed" for name in request.exams)
    return request.claim or (sealed and bool(request.checkpoint or request.step))


def plan_eval(site: Site, history: History, request: EvalRequest, host: Host) -> EvalLaunch:
    experiment = history.experiment
    asked = {naming.find_exam(experiment, name).name for name in request.exams}
    exams = [exam for exam in experiment.exams if exam.name in asked]
    claiming = is_claim(history, request)
    _check_flags(request, exams, claiming=claiming)
    named = _named_checkpoint(history, request)
    _check_frozen(site, history, request)
    if claiming:
        gates.require_unclaimed(history)
    setup = _observe(site, history, _serving(site, history, request.serving, claiming=claiming), host)
    gates.require_one_kind(history, mock=setup.info.mock, plugin=f"the serving stack {setup.serving.name}")
    checkpoint: Checkpoint | None
    claim = None
    if claiming:
        checkpoint, planned, claim = _plan_claim(site, history, setup, named, restart=request.restart)
    else:
        checkpoint, planned = _plan_visible(history, setup.cohort, request, named, exams)
    if request.failures_as_wrong and checkpoint is None:
        raise Refusal("E_REFUSAL", "a baseline must be complete", "drop --failures-as-wrong")
    if not setup.info.tools and (needy := [one.name for one in planned if setup.environments[one.name].needs_tools]):
        raise Refusal(
            "E_REFUSAL", f"{needy[0]} uses tools, and {setup.serving.name} as set up has none", "see monte plugins"
        )
    plan = EvalPlan(
        experiment=experiment.name,
        experiment_hash=history.experiment_hash,
        model=experiment.model.label,
        step=checkpoint.plan.step if checkpoint else 0,
        smoke=request.smoke,
        mock=setup.info.mock,
        label=request.label,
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
        sends_tasks_to=_destinations(history, planned),
    )
    retried = [one.name for one in planned if history.first(plan.cohort, plan.checkpoint, one.name) and not plan.smoke]
    warnings = [f"this is a retry on {', '.join(retried)}: it will be kept, but only the first eval counts"] * bool(
        retried
    )
    return EvalLaunch(plan=plan, history=history, setup=setup, warnings=tuple(warnings))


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
        raise Refusal("E_REFUSAL", "--restart redoes a claim", f"monte eval {request.experiment} --claim --restart")
    if request.concurrency is not None and request.concurrency < 1:
        raise Refusal("E_REFUSAL", "--concurrency must be at least 1", "give a larger number")


def _named_checkpoint(history: History, request: EvalRequest) -> Checkpoint | None:
    if request.checkpoint is not None:
        return naming.usable(history, naming.find_checkpoint(history, request.checkpoint))
    return naming.usable(history, naming.checkpoint_at(history, request.step)) if request.step else None


def _check_frozen(site: Site, history: History, request: EvalRequest) -> None:
    experiment, measure = history.experiment, request.measure
    fields: list[tuple[str, object, object]]
    fields = [("repeats", measure.repeats, experiment.repeats), ("seed", measure.seed, experiment.seed)]
    for scope, values in sampling.asked(measure).items():
        frozen = naming.find_exam(experiment, scope).sampling if scope else experiment.sampling
        fields += [(field, sampling.merge(frozen, values)[field], frozen.get(field)) for field in values]
    if request.model is not None and not _is_frozen_model(site, history, request.model):
        fields.append(("model", request.model, experiment.model.label))
    for field, given, value in fields:
        if given is not None and given != value:
            cause = f"{field} is frozen as {value} in {experiment.name}, and cannot become {given}"
            raise Refusal(
                "E_FROZEN_FIELD", cause, "drop the flag, or start a new experiment with monte experiment init"
            )


def _is_frozen_model(site: Site, history: History, name: str) -> bool:
    frozen = history.experiment.model
    if name in (frozen.source, frozen.weights):
        return True
    worth_pinning = Path(name).expanduser().is_dir() or name.partition("@")[0] == frozen.source
    return worth_pinning and pin_model(site, name).weights == frozen.weights


def _serving(site: Site, history: History, choice: Choice, *, claiming: bool) -> Selected:
    """`--serving` with options says everything; either one alone builds on the default."""
    default = history.default_serving
    if claiming and (source := history.tickets[-1] if history.tickets else history.shown):
        default = source.serving
    if default is None or choice.name not in (None, default.name) or (choice.name and choice.options):
        name = choice.name or site.settings.serving or ("mock" if history.mock else site.registry.default("serving"))
        return Selected(name=name, options=dict(choice.options))
    return Selected(name=default.name, options={**default.options, **choice.options})


def _observe(site: Site, history: History, serving: Selected, host: Host) -> Setup:
    stack: ServingStack = site.registry.build("serving", serving.name, serving.options)
    manifests = pinned_exams(site, history)
    environments = {name: describe(site, manifest.environment(site.root), host) for name, manifest in manifests.items()}
    return Setup(
        serving=serving, stack=stack, info=stack.describe(host), manifests=manifests, environments=environments
    )


def _plan_visible(
    history: History, cohort: Json, request: EvalRequest, named: Checkpoint | None, asked: list[Exam]
) -> tuple[Checkpoint | None, list[PlannedExam]]:
    """A baseline, or a checkpoint on visible exams."""
    experiment, name = history.experiment, history.experiment.name
    unscored = history.unscored(cohort)
    if request.rebaseline and not unscored:
        raise Refusal(
            "E_REFUSAL", "this cohort has its baseline, and a sealed exam is not scored twice", "drop --rebaseline"
        )
    if not request.rebaseline and not request.smoke:
        gates.require_comparable(history, cohort)
    checkpoint = named
    if named is None and request.step is None and not request.rebaseline and not unscored and history.tips:
        checkpoint = naming.the_only(history, history.tips, "lineage tips")
    visible = experiment.with_role("visible", "guard")
    exams = asked or (unscored if unscored and checkpoint is None and not request.smoke else visible)
    for exam in exams:
        if exam.role == "sealed" and checkpoint:
            raise Refusal(
                "E_REFUSAL", f"{exam.name} is sealed, and nothing claims implicitly", f"monte eval {name} --claim"
            )
        if exam.role == "sealed" and exam not in unscored:
            cause = f"{exam.name} is sealed, and has its one baseline in this cohort"
            raise Refusal("E_REFUSAL", cause, f"after training, monte eval {name} --claim")
        if exam in unscored and not request.smoke:
            if checkpoint:
                raise Refusal("E_NO_BASELINE", f"{name} has no baseline on {exam.name}", f"monte eval {name}")
            gates.require_no_ticket(history, "baselines")
    rivals = () if checkpoint else tuple(RIVAL + rival.name for rival in experiment.rivals)
    planned = [_planned(exam, (TARGET, *(rivals if exam in unscored else ()))) for exam in exams]
    return checkpoint, [
        attrs.evolve(one, tasks=min(one.tasks, SMOKE_TASKS)) if request.smoke else one for one in planned
    ]


def _plan_claim(
    site: Site, history: History, setup: Setup, named: Checkpoint | None, *, restart: bool
) -> tuple[Checkpoint, list[PlannedExam], PlannedClaim]:
    experiment, name, pairing = history.experiment, history.experiment.name, Pairing(site, history)
    attempt = gates.claim_attempt(history, setup.cohort, site.ledger.machine, restart=restart)
    selected = gates.claimable(pairing.standing, setup.cohort)
    if named and named.name != selected.name:
        cause = f"dev selects {selected.name}, so {named.name} may not be scored on a sealed exam"
        raise Refusal("E_REFUSAL", cause, f"monte eval {name} --claim")
    others = (BASE, *(RIVAL + rival.name for rival in experiment.rivals))
    planned = []
    for exam in experiment.with_role("sealed"):
        baseline = history.first(setup.cohort, None, exam.name)
        if baseline and attempt == 1:
            for result in baseline.run.results:
                if result.exam == exam.name:
                    pairing.require(baseline._replace(result=result))
        if baseline and pairing.find(baseline):
            together = not exam.grader.info.deterministic and setup.environments[exam.name].regradable
            planned.append(_planned(exam, (TARGET, *others) if together else (TARGET,), baseline.run.id))
        elif attempt > 1:
            planned.append(_planned(exam, (TARGET, *others)))
        else:
            raise Refusal(
                "E_NO_BASELINE", f"{name} has no baseline on {exam.name} in this cohort", f"monte eval {name}"
            )
    return selected, planned, PlannedClaim(attempt=attempt, **attrs.asdict(site.ledger.sealed_reuse(experiment.id)))


def _planned(exam: Exam, subjects: tuple[str, ...], baseline: str | None = None) -> PlannedExam:
    return PlannedExam(
        name=exam.name, role=exam.role, tasks=exam.tasks, sampling=exam.sampling, subjects=subjects, baseline=baseline
    )


def _destinations(history: History, planned: list[PlannedExam]) -> tuple[str, ...]:
    experiment = history.experiment
    answering = {subject for exam in planned if not exam.baseline for subject in exam.subjects}
    urls = [rival.url for rival in experiment.rivals if RIVAL + rival.name in answering]
    urls += [experiment.exam(exam.name).grader.info.destination for exam in planned]
    return tuple(sorted({url for url in urls if url}))
