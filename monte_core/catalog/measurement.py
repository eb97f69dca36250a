"""`experiment init`: freezing what every later number is measured with."""

import math
from collections import Counter
from collections.abc import Mapping

import attrs

from monte_core.api import Choice, InitRequest, Refusal, nearest
from monte_core.catalog import sources
from monte_core.catalog.models import pin_model
from monte_core.catalog.overlap import clusters
from monte_core.catalog.rivals import Built, build_fair, new_rivals, own_rival
from monte_core.context import Context
from monte_core.evidence import sampling
from monte_core.evidence.records import Exam, Experiment, PluginSpec, Role, Usage
from monte_core.evidence.statistics import tasks_for_guard
from monte_core.hosting.host import temporary_host
from monte_core.ledger.encoding import new_id, now
from monte_core.ledger.manifests import grader_identity
from monte_core.ledger.store import EXPERIMENT_NAME
from monte_core.registry.settings import refuse_credentials
from monte_core.tables.prompts import prompt_key
from monte_core.vault import claims, experiments, tombstones
from monte_core.vault.rivals import keep_fitted, push_fitted

_MOST_REPEATS = 1024


def check_new_name(context: Context, name: str) -> None:
    # `monte eval run` would not know a subcommand from an experiment.
    if not EXPERIMENT_NAME.fullmatch(name) or name == "run":
        raise Refusal("E_REFUSAL", f"{name!r} cannot name an experiment", "use up to 64 letters, digits, ., _ and -")
    deleted = tombstones.exchange(context.vault)
    experiments.drop_if_deleted(context.vault, name, deleted)
    if context.ledger.has(name) or experiments.stored(context.vault, deleted, name):
        raise experiments.already_exists(name)


def create_experiment(context: Context, request: InitRequest) -> Experiment:
    check_new_name(context, request.name)
    refuse_credentials(request)
    measure, asked = request.measure, sampling.asked(request.measure)
    shared = sampling.merge(sampling.DEFAULTS, asked[None])
    exams = _exams(context, request, asked)
    serving = check_serving(context, request.serving)
    mock = context.registry.is_mock("serving", serving.name if serving else None)
    if not 1 <= (repeats := 1 if measure.repeats is None else measure.repeats) <= _MOST_REPEATS:
        raise Refusal("E_REFUSAL", f"--repeats cannot be {repeats}", f"give 1 to {_MOST_REPEATS}")
    draft = Experiment(
        id=new_id(),
        name=request.name,
        generation=0,
        created=now(),
        model=pin_model(context, request.model, mock=mock),
        exams=tuple(exams),
        sampling=shared,
        repeats=repeats,
        seed=measure.seed or 0,
        rivals=tuple(own_rival(context, name, options, mock=mock) for name, options in request.rivals.items()),
        allow_other_grader=request.allow_other_grader,
        serving=serving,
    )
    _require_one_grader(draft)
    usage = _usage(context, draft)
    if shared_keys := set(usage.sealed.split()) & set(usage.visible.split()):
        cause = f"{len(shared_keys)} prompts are in both a sealed and a visible exam"
        raise Refusal("E_REFUSAL", cause, "make disjoint exams with monte dataset split")
    with temporary_host(context) as host:
        built = build_fair(context, draft, request.fair, host) if request.fair else Built()
        added = new_rivals(draft.rivals, built, request.must_beat)
        fair = tuple(rival for rival in added.rivals if rival.fit)
        draft = attrs.evolve(draft, fair_rivals=fair, must_beat=added.must_beat, left_out=added.left_out)
        # The Vault has the rivals' files before it has the record that pins them.
        push_fitted(context.vault, draft, built.folders)
        experiment = experiments.create(context.vault, draft)
        keep_fitted(context.vault, experiment, built.folders)
    claims.write_usage(context.vault, usage)
    claims.exchange(context.vault)
    return experiment.joined_by()


def record_usage(context: Context, experiment: Experiment) -> None:
    """Write which prompts an experiment uses, if its init died before doing so."""
    if not context.ledger.usage_file(experiment.id).exists():
        claims.write_usage(context.vault, _usage(context, experiment))


def check_serving(context: Context, choice: Choice) -> PluginSpec | None:
    """Check the stack named at init, and return it. None leaves the choice to the first eval."""
    if choice == Choice() and not context.registry.is_mock("serving", context.settings.serving):
        return None
    name = choice.name or context.settings.serving or context.registry.default("serving")
    try:
        context.registry.load("serving", name)
    except Refusal as refusal:
        # A laptop may name a stack that only the box has.
        if refusal.code == "E_NOT_FOUND":
            raise
    else:
        context.registry.serving(name, choice.options)
    return PluginSpec(name=name, options=dict(choice.options))


def _exams(context: Context, request: InitRequest, asked: Mapping[str | None, Mapping[str, object]]) -> list[Exam]:
    if not request.visible or not request.sealed:
        raise Refusal("E_REFUSAL", "an experiment needs a visible and a sealed exam", "give --visible and --sealed")
    named: list[tuple[Role, str]] = [("visible", name) for name in request.visible]
    named += [("guard", name) for name in request.guards]
    named += [("sealed", name) for name in request.sealed]
    refs = [sources.resolve(context, name) for _, name in named]
    if twice := [ref for ref, count in Counter(refs).items() if count > 1]:
        raise Refusal("E_REFUSAL", f"{twice[0]} is named twice, and an environment has one role", "name it once")
    scopes = [[ref.name, str(ref)] for ref in refs]
    scopes[0].insert(0, "dev")
    scopes[-len(request.sealed)].insert(0, "test")
    known = {scope for names in scopes for scope in names}
    if unknown := [scope for scope in asked if scope and scope not in known]:
        raise Refusal("E_REFUSAL", f"--sampling names {unknown[0]}, which is not an exam", nearest(unknown[0], known))
    exams = []
    for (role, name), ref, own in zip(named, refs, scopes, strict=True):
        manifest = sources.intact(context, ref, "E_REFUSAL")
        if manifest.kind != "eval" or manifest.grader is None:
            what = "a training environment" if manifest.kind == "training" else "a dataset"
            raise Refusal("E_REFUSAL", f"{ref} is {what}, which cannot be an exam", "add one with monte env add --eval")
        margin = request.guards[name] if role == "guard" else None
        if margin is not None and not 0 < margin < math.inf:
            raise Refusal("E_REFUSAL", f"the margin of the guard {name} must be above 0", f"give it as {name}:0.05")
        joined = clusters(list(sources.frozen_tasks(context, manifest)))
        exam = Exam(
            name=str(ref),
            role=role,
            fingerprint=manifest.fingerprint,
            tasks=manifest.rows,
            clusters=joined.count(None) + len(set(joined) - {None}),
            grader=manifest.grader,
            sampling=sampling.merge(sampling.DEFAULTS, *(asked.get(scope, {}) for scope in (None, *own))),
            margin=margin,
        )
        exams.append(exam)
    return exams


def _require_one_grader(experiment: Experiment) -> None:
    dev, test = experiment.dev, experiment.test
    if grader_identity(dev.grader) != grader_identity(test.grader):
        how = f"{dev.grader.name} and {test.grader.name}"
        if dev.grader.name == test.grader.name:
            what = "options" if dev.grader.options != test.grader.options else "code"
            how = f"{dev.grader.name} with different {what}"
        cause = f"{dev.name} and {test.name} have different graders: {how}"
        raise Refusal("E_REFUSAL", cause, "add both with the same --grader and --grader-set")


def _usage(context: Context, experiment: Experiment) -> Usage:
    def keys(*roles: Role) -> str:
        exams = (sources.exam_tasks(context, exam.name, "E_PREFLIGHT") for exam in experiment.with_role(*roles))
        return " ".join(sorted({prompt_key(task.messages) for tasks in exams for task in tasks}))

    return Usage(experiment_id=experiment.id, sealed=keys("sealed"), visible=keys("visible", "guard"))


def reward_width(exam: Exam) -> float:
    return exam.grader.info.range[1] - exam.grader.info.range[0] if exam.grader.info.range else 1


def cautions(experiment: Experiment) -> list[str]:
    """List what is legal in an experiment but cannot give the answer that the user hopes for."""
    found = []
    for exam in experiment.exams:
        if exam.margin:
            binary = experiment.repeats == 1 and exam.clusters == exam.tasks and reward_width(exam) == 1
            needed = tasks_for_guard(exam.margin, width=reward_width(exam), binary=binary)
            if exam.tasks < needed:
                found.append(
                    f"the guard {exam.name} is too small ever to pass on unchanged results: "
                    f"a margin of {exam.margin:g} needs {needed} tasks, and it has {exam.tasks}"
                )
        if exam.clusters < 5:
            found.append(f"{exam.name} has too few tasks or clusters ({exam.clusters}) to show an improvement")
    unsent = [key for key in sampling.NOT_IN_OPENAI if any(key in exam.sampling for exam in experiment.exams)]
    for rival in experiment.rivals:
        if rival.url and unsent:
            found.append(f"the rival {rival.name} answers without {', '.join(unsent)}, which the OpenAI API lacks")
    if experiment.repeats > 1 and not any(exam.sampling["temperature"] for exam in experiment.exams):
        found.append("repeats at temperature 0 mostly give the same answer again")
    return found
