"""`experiment init`: freezing what every later number is measured with."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import attrs

from monte_core.api import Choice, GraderPin, InitRequest, Json, Measure, Refusal, nearest
from monte_core.catalog import sources
from monte_core.catalog.cautions import cautions
from monte_core.catalog.columns import count_labels, no_such_column, slice_tasks
from monte_core.catalog.inspection import inspect_model, thinking_cautions, with_rules
from monte_core.catalog.models import pin_model
from monte_core.catalog.overlap import clusters
from monte_core.catalog.revisions import at_revision_of
from monte_core.catalog.rivals import Built, build_fair, new_rivals, own_rival
from monte_core.catalog.rounds import seen_before
from monte_core.catalog.sealed import still_sealed
from monte_core.catalog.seen import PROMPTS, write_seen
from monte_core.catalog.templates import read_template_file
from monte_core.catalog.unseen import about_earlier_rounds, require_unseen
from monte_core.context import Context
from monte_core.evidence import sampling
from monte_core.evidence.label_metrics import METRICS, Metric
from monte_core.evidence.records import GENERAL, Exam, Experiment, PluginSpec, Role, Usage
from monte_core.hosting.host import temporary_host
from monte_core.ledger.encoding import new_id, now
from monte_core.ledger.hashing import hash_folder
from monte_core.ledger.manifests import Ref, grader_identity
from monte_core.ledger.store import EXPERIMENT_NAME
from monte_core.registry.settings import refuse_credentials
from monte_core.tables.cells import column_name
from monte_core.tables.prompts import prompt_key
from monte_core.vault import claims, experiments, tombstones
from monte_core.vault.earlier import keep_earlier, push_earlier
from monte_core.vault.rivals import keep_fitted, push_fitted

_MOST_REPEATS = 1024


@attrs.frozen(kw_only=True)
class GeneralExam:
    """The bundled exam of general knowledge, as an environment, with the sampling that suits it."""

    ref: Ref
    sampling: Json
    margin: float | None


class Created(NamedTuple):
    experiment: Experiment
    warnings: list[str]
    """What limits it, or what earlier rounds have seen of it."""


def check_new_name(context: Context, name: str) -> None:
    # `monte eval run` would not know a subcommand from an experiment.
    if not EXPERIMENT_NAME.fullmatch(name) or name == "run":
        raise Refusal("E_REFUSAL", f"{name!r} cannot name an experiment", "use up to 64 letters, digits, ., _ and -")
    deleted = tombstones.exchange(context.vault)
    experiments.drop_if_deleted(context.vault, name, deleted)
    if context.ledger.has(name) or experiments.stored(context.vault, deleted, name):
        raise experiments.already_exists(name)


def create_experiment(context: Context, request: InitRequest, general: GeneralExam | None = None) -> Created:
    check_new_name(context, request.name)
    refuse_credentials(request)
    measure, asked = request.measure, sampling.asked(request.measure)
    shared = sampling.merge(sampling.DEFAULTS, asked[None])
    exams = _with_metric(_exams(context, request, asked, general), request.metric)
    serving = check_serving(context, request.serving)
    stack = serving.name if serving else None
    mock = context.registry.is_mock("serving", stack)
    repeats = checked_repeats(measure)
    template = read_template_file(request.chat_template) if request.chat_template else None
    model = pin_model(context, request.model, mock=mock)
    inspected = inspect_model(context, model, stack, template)
    if general and inspected.thinks:
        # Its replies are far too short for thinking.
        exams[-1] = attrs.evolve(exams[-1], sampling=sampling.merge(sampling.NO_THINKING, exams[-1].sampling))
    draft = Experiment(
        id=new_id(),
        name=request.name,
        generation=0,
        created=now(),
        model=model,
        exams=tuple(exams),
        sampling=shared,
        repeats=repeats,
        seed=measure.seed or 0,
        allow_other_grader=request.allow_other_grader,
        serving=serving,
        slices=tuple(dict.fromkeys(map(column_name, request.slices))),
        chat=inspected.rules(context, exams),
    )
    own = [own_rival(context, name, options, mock=mock) for name, options in request.rivals.items()]
    draft = attrs.evolve(draft, rivals=tuple(with_rules(context, rival, draft, stack) for rival in own))
    _require_one_grader(draft)
    _require_columns(context, draft)
    usage = _usage(context, draft)
    if shared_keys := set(usage.sealed.split()) & set(usage.visible.split()):
        cause = f"{len(shared_keys)} prompts are in both a sealed and a visible exam"
        raise Refusal("E_REFUSAL", cause, "make disjoint exams with monte dataset split")
    seen = seen_before(context, draft.name, model, request.after)
    require_unseen(context, draft, seen, request.after)
    if not request.reveal_sealed:
        _require_nothing_revealed(context, draft)
    _ = context.ledger.identity  # So that a copy made from now on knows that it is one.
    with temporary_host(context) as host:
        built = build_fair(context, draft, request.fair, host) if request.fair else Built()
        added = new_rivals(draft.rivals, built, request.must_beat)
        fair = tuple(rival for rival in added.rivals if rival.fit)
        draft = attrs.evolve(draft, fair_rivals=fair, must_beat=added.must_beat, left_out=added.left_out)
        earlier = host.scratch()
        if seen.uses or seen.gaps:
            write_seen(earlier / PROMPTS, seen)
            draft = attrs.evolve(draft, earlier=hash_folder(earlier, None))
        # The Vault has these files before it has the record that pins them.
        push_earlier(context.vault, draft, earlier)
        push_fitted(context.vault, draft, built.folders)
        experiment = experiments.create(context.vault, draft)
        keep_fitted(context.vault, experiment, built.folders)
        keep_earlier(context.vault, experiment, earlier)
    claims.write_usage(context.vault, usage)
    claims.exchange(context.vault)
    experiment = experiment.joined_by()
    thinking = thinking_cautions(context, experiment, inspected.template)
    return Created(experiment, [*cautions(experiment), *thinking, *about_earlier_rounds(context, experiment, seen)])


def checked_repeats(measure: Measure) -> int:
    if not 1 <= (repeats := 1 if measure.repeats is None else measure.repeats) <= _MOST_REPEATS:
        raise Refusal("E_REFUSAL", f"--repeats cannot be {repeats}", f"give 1 to {_MOST_REPEATS}")
    return repeats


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


def _exams(
    context: Context, request: InitRequest, asked: Mapping[str | None, Json], general: GeneralExam | None
) -> list[Exam]:
    if not request.visible or not request.sealed:
        raise Refusal("E_REFUSAL", "an experiment needs a visible and a sealed exam", "give --visible and --sealed")
    named: list[tuple[Role, str]] = [("visible", name) for name in request.visible]
    named += [("guard", name) for name in request.guards]
    named += [("sealed", name) for name in request.sealed]
    refs = [sources.resolve(context, name) for _, name in named]
    margins = [request.guards[name] if role == "guard" else None for role, name in named]
    if general:
        # Last, so that no other exam moves in any list.
        named.append(("visible" if general.margin is None else "guard", GENERAL))
        refs.append(general.ref)
        margins.append(general.margin)
    if twice := [ref for ref, count in Counter(refs).items() if count > 1]:
        raise Refusal("E_REFUSAL", f"{twice[0]} is named twice, and an environment has one role", "name it once")
    scopes = [[ref.name, str(ref)] for ref in refs]
    scopes[0].insert(0, "dev")
    scopes[[role for role, _ in named].index("sealed")].insert(0, "test")
    if general and all(ref.name != GENERAL for ref in refs):
        scopes[-1].insert(0, GENERAL)
    known = {scope for names in scopes for scope in names}
    if unknown := [scope for scope in asked if scope and scope not in known]:
        raise Refusal("E_REFUSAL", f"--sampling names {unknown[0]}, which is not an exam", nearest(unknown[0], known))
    exams: list[Exam] = []
    for (role, name), ref, margin, own in zip(named, refs, margins, scopes, strict=True):
        shared = general.sampling if general and ref == general.ref else asked[None]
        manifest = sources.intact(context, ref, "E_REFUSAL")
        if manifest.kind != "eval" or manifest.grader is None:
            what = "a training environment" if manifest.kind == "training" else "a dataset"
            raise Refusal("E_REFUSAL", f"{ref} is {what}, which cannot be an exam", "add one with monte env add --eval")
        if margin is not None and not 1e-100 <= margin <= 1e100:
            cause = f"the margin of the guard {name} must be above 0, from 1e-100 to 1e100"
            raise Refusal("E_REFUSAL", cause, f"give it as {name}:0.05")
        if role == "sealed" and all(exam.role != "sealed" for exam in exams):
            manifest = at_revision_of(context, manifest, exams[0].grader)
        joined = clusters(list(sources.frozen_tasks(context, manifest)))
        exam = Exam(
            name=str(ref),
            role=role,
            fingerprint=manifest.fingerprint,
            tasks=manifest.rows,
            clusters=joined.count(None) + len(set(joined) - {None}),
            grader=cast(GraderPin, manifest.grader),
            sampling=sampling.merge(sampling.DEFAULTS, shared, *(asked.get(scope, {}) for scope in own)),
            margin=margin,
            label_tasks=count_labels(context, manifest.environment(context.root)),
            general=bool(general and ref == general.ref),
        )
        exams.append(exam)
    return exams


def metric_named(name: str | None) -> Metric | None:
    """Return what `--metric` asks for, where None is the mean reward."""
    if (key := (name or "reward").lower().replace("-", "_")) not in METRICS:
        raise Refusal("E_REFUSAL", f"there is no metric {name!r}", f"give --metric {' or '.join(METRICS)}")
    return METRICS[key]


def metric_for(name: str | None, exam: str, grader: GraderPin, labels: Mapping[str, int]) -> Metric | None:
    """Return what `--metric` asks for, once the exam is found to have the labels that it needs."""
    metric = metric_named(name)
    if (name or "reward").lower() != "reward" and not labels:
        cause = f"--metric {name} needs labels, which the grader {grader.name} of {exam} does not give"
        raise Refusal("E_REFUSAL", cause, "drop --metric, or grade the exams with --grader label")
    return metric


def _with_metric(exams: Sequence[Exam], name: str | None) -> list[Exam]:
    """Give the metric to each exam of labels. A guard keeps the mean reward, in which its margin is."""
    metric = metric_for(name, exams[0].name, exams[0].grader, exams[0].label_tasks)
    return [attrs.evolve(exam, metric=metric) if exam.label_tasks and exam.role != "guard" else exam for exam in exams]


def _require_columns(context: Context, experiment: Experiment) -> None:
    """Refuse a slice by a column that dev or test lacks, or that has too many values in any exam."""
    for exam in experiment.exams if experiment.slices else ():
        tasks = list(sources.exam_tasks(context, exam.name, "E_REFUSAL"))
        for column in experiment.slices:
            if not exam.general and not slice_tasks(tasks, column) and exam in (experiment.dev, experiment.test):
                raise no_such_column(column, exam.name, tasks)


def _require_one_grader(experiment: Experiment) -> None:
    dev, test = experiment.dev, experiment.test
    if grader_identity(dev.grader) != grader_identity(test.grader):
        how = f"{dev.grader.name} and {test.grader.name}"
        if dev.grader.name == test.grader.name:
            what = "options" if dev.grader.options != test.grader.options else "code"
            how = f"{dev.grader.name} with different {what}"
        cause = f"{dev.name} and {test.name} have different graders: {how}"
        raise Refusal("E_REFUSAL", cause, "add both with the same --grader and --grader-set")


def _require_nothing_revealed(context: Context, draft: Experiment) -> None:
    """Refuse to make visible what another experiment has sealed and not yet claimed on."""
    visible = {one.name: _prompts(context, one) for one in draft.with_role("visible", "guard")}
    for sealed in still_sealed(context, needs_vault=True):
        for name, prompts in visible.items():
            if shared := len(prompts.intersection(sealed.keys)):
                fix = "check --visible and --sealed, or claim first; if this is meant, add --reveal-sealed"
                raise Refusal("E_REFUSAL", f"{name} would show {shared:,} of the prompts that {sealed}", fix)


def _prompts(context: Context, exam: Exam) -> set[str]:
    return {prompt_key(task.messages) for task in sources.exam_tasks(context, exam.name, "E_PREFLIGHT")}


def _usage(context: Context, experiment: Experiment) -> Usage:
    def keys(*roles: Role) -> str:
        return " ".join(sorted({key for exam in experiment.with_role(*roles) for key in _prompts(context, exam)}))

    return Usage(experiment_id=experiment.id, sealed=keys("sealed"), visible=keys("visible", "guard"))
