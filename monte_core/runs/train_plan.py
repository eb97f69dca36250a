"""From `monte train`'s flags to a plan. Refusals come in order: names, start, recipe and source, baseline."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from monte_core.api import Chunk, Host, Json, Launcher, Recipe, Refusal, SourceInfo, Trainer, TrainRequest
from monte_core.catalog import sources
from monte_core.catalog.models import pin_model, tokenizer_folder
from monte_core.catalog.overlap import Overlap, find_overlap
from monte_core.catalog.site import Site
from monte_core.evidence import gates, naming
from monte_core.evidence.history import Checkpoint, History
from monte_core.evidence.records import Experiment, ModelPin, Selected, TrainPlan, hash_json
from monte_core.ledger.manifests import Manifest, grader_identity
from monte_core.ledger.records import stored_form
from monte_core.runs.eval_plan import pinned_exams
from monte_core.runs.grading import describe
from monte_core.runs.recipes import ALGORITHMS, RecipeFile, load_recipe, with_portable_types

SMOKE_STEPS = 2
_MOST_STEPS = 10**9


@attrs.frozen(kw_only=True)
class TrainLaunch:
    plan: TrainPlan
    history: History
    trainer: Trainer
    chunk: Chunk
    manifest: Manifest
    asked_steps: int
    warnings: tuple[str, ...]


def default_trainer(site: Site, history: History | None) -> str:
    if history and history.mock is not False:
        serving = history.default_serving
        if history.mock or (serving and serving.name == "mock"):
            return "mock"
    return site.settings.trainer or site.registry.default("trainer")


def plan_train(
    site: Site, history: History, request: TrainRequest, host: Host, *, needs_baseline: bool = True
) -> TrainLaunch:
    experiment = history.experiment
    ref, recipe = sources.resolve(site, request.source), load_recipe(request.recipe)
    named = [
        naming.find_checkpoint(history, name) for name in (request.parent, request.weights_from) if name is not None
    ]
    continued = named[0].plan if request.parent else None
    trainer_name = (
        request.trainer or recipe.trainer or (continued.trainer if continued else default_trainer(site, history))
    )
    trainer: Trainer = site.registry.build("trainer", trainer_name)
    launcher = Selected(
        name=request.launcher.name or site.registry.default("launcher"), options=dict(request.launcher.options)
    )
    launching: Launcher = site.registry.build("launcher", launcher.name, launcher.options)

    parent = _starting_point(history, request, named)
    gates.require_no_ticket(history, "training")
    gates.require_one_kind(history, mock=trainer.info.mock, plugin=f"the trainer {trainer_name}")
    manifest = sources.installed(site, ref, "E_PREFLIGHT")
    _check_source(experiment, recipe, manifest)
    if continued:
        _require_same(request, "source", continued.source, str(ref))
        _require_same(request, "source fingerprint", continued.source_fingerprint, manifest.fingerprint)
        _require_same(request, "recipe", continued.algorithm, recipe.algorithm)
        _require_same(request, "trainer", continued.trainer, trainer_name)
    gated = needs_baseline and not request.smoke
    try:
        overlap = source_overlap(site, history, sources.require_intact(site, manifest, "E_PREFLIGHT"))
    except Refusal as refusal:
        # Reading the rows finds drift early, but a missing baseline is reported first.
        if gated and refusal.code == "E_PREFLIGHT":
            gates.require_baseline(history)
        raise
    if overlap.rows and not (request.drop_overlap or (continued and continued.dropped_rows)):
        cause = f"{ref} repeats exam prompts: {_describe(overlap.rows)}"
        raise Refusal("E_REFUSAL", cause, "add --drop-overlap to train without those rows")
    source = _source_info(site, manifest, len(overlap.dropped), host)
    settings, seed = _settings(trainer, recipe, source, request, continued, experiment.seed)
    teacher = _teacher(site, recipe, settings, continued, mock=trainer.info.mock)

    start = parent.plan.step if parent else 0
    chunk = Chunk(
        algorithm=recipe.algorithm,
        settings=settings,
        source=source,
        rows=_rows_without(sources.rows_path(site, manifest), overlap.dropped, host),
        start_step=start,
        end_step=start + (min(request.steps, SMOKE_STEPS) if request.smoke else request.steps),
        stage_start=continued.stage_start if continued else start,
        resume=continued is not None,
        seed=seed,
        sampling=experiment.dev.sampling,
        launcher=launching.describe(),
    )
    facts = trainer.preview(chunk, lambda: tokenizer_folder(site, experiment)) if hasattr(trainer, "preview") else {}
    warnings = [*_overlap_warnings(overlap, experiment), *facts.pop("warnings", ())]
    if gated:
        gates.require_baseline(history)
    plan = TrainPlan(
        experiment=experiment.name,
        experiment_hash=history.experiment_hash,
        model=experiment.model.label,
        step=chunk.end_step,
        smoke=request.smoke,
        mock=trainer.info.mock,
        label=request.label,
        algorithm=recipe.algorithm,
        trainer=trainer_name,
        settings=settings,
        seed=seed,
        source=str(ref),
        source_fingerprint=manifest.fingerprint,
        rows=source.rows,
        dropped_rows=len(overlap.dropped),
        start_step=start,
        parent=parent.name if parent else None,
        parent_weights=parent.weights if parent else None,
        resume=chunk.resume,
        stage_start=chunk.stage_start,
        reference=continued.reference if continued else parent.name if parent else None,
        teacher=teacher,
        launcher=launcher,
        facts=stored_form(facts),
    )
    return TrainLaunch(
        plan=plan,
        history=history,
        trainer=trainer,
        chunk=chunk,
        manifest=manifest,
        asked_steps=request.steps,
        warnings=tuple(warnings),
    )


def _starting_point(history: History, request: TrainRequest, named: list[Checkpoint]) -> Checkpoint | None:
    if not 1 <= request.steps <= _MOST_STEPS:
        raise Refusal("E_REFUSAL", f"--steps cannot be {request.steps}", f"give 1 to {_MOST_STEPS}")
    if request.from_base + len(named) != 1:
        cause = "several flags name the starting point" if named else "the starting point is not stated"
        tip = history.tips[-1].name if history.tips else "RUN/STEP"
        raise Refusal("E_REFUSAL", cause, f"give one of --from-base, --parent {tip} and --weights-from {tip}")
    return naming.usable(history, named[0]) if named else None


def _check_source(experiment: Experiment, recipe: RecipeFile, manifest: Manifest) -> None:
    kind, wanted, _ = ALGORITHMS[recipe.algorithm]
    if manifest.kind != kind:
        fitting = [name for name, (takes, _, _) in ALGORITHMS.items() if takes == manifest.kind]
        cause = f"{recipe.algorithm} takes {wanted}, and {manifest.ref} is of kind {manifest.kind}"
        raise Refusal("E_REFUSAL", cause, f"use --recipe {fitting[0]}" if fitting else "name another --source")
    same_grader = grader_identity(manifest.grader) == grader_identity(experiment.dev.grader)
    if manifest.grader and not same_grader and not experiment.allow_other_grader:
        cause = f"{manifest.ref} does not use the grader of {experiment.dev.name}"
        raise Refusal("E_REFUSAL", cause, "add it with that grader, or init an experiment with --allow-other-grader")


def _require_same(request: TrainRequest, what: str, before: object, after: object) -> None:
    if before != after:
        cause = f"--parent continues a run, so its {what} cannot change from {before} to {after}"
        raise Refusal("E_REFUSAL", cause, f"keep it, or start a new stage with --weights-from {request.parent}")


def _source_info(site: Site, manifest: Manifest, dropped: int, host: Host) -> SourceInfo:
    if dropped == manifest.rows or manifest.kind == "eval":
        raise Refusal("E_REFUSAL", f"every row of {manifest.ref} is in an exam", "name another --source")
    env = manifest.environment(site.root) if manifest.grader else None
    one_turn = describe(site, env, host).one_turn if env else True
    return SourceInfo(
        name=str(manifest.ref), kind=manifest.kind, rows=manifest.rows - dropped, environment=env, one_turn=one_turn
    )


def _settings(
    trainer: Trainer,
    recipe: RecipeFile,
    source: SourceInfo,
    request: TrainRequest,
    continued: TrainPlan | None,
    seed: int,
) -> tuple[Json, int]:
    """The full settings, and the seed: the user's, else the parent's, else the experiment's."""
    given = with_portable_types(
        {**(continued.settings if continued else {}), **(recipe.settings or {}), **request.settings}
    )
    settings = trainer.resolve(Recipe(algorithm=recipe.algorithm, settings=given), source)
    if given.get("seed") is not None:
        seed = given["seed"]
    elif "seed" in settings:
        settings = trainer.resolve(Recipe(algorithm=recipe.algorithm, settings={**given, "seed": seed}), source)
    settings = stored_form(settings)
    if continued:
        # A setting that a later release added may appear, as long as the user did not choose it.
        for key in sorted(continued.settings.keys() | (given.keys() & settings.keys())):
            _require_same(request, f"setting {key}", continued.settings.get(key), settings.get(key))
        _require_same(request, "seed", continued.seed, seed)
    return settings, seed


def _teacher(
    site: Site, recipe: RecipeFile, settings: Json, continued: TrainPlan | None, *, mock: bool
) -> ModelPin | None:
    if recipe.algorithm != "distill":
        return None
    if not settings.get("teacher"):
        raise Refusal("E_REFUSAL", "distill needs a teacher", "add --set teacher=REPO or --set teacher=FOLDER")
    return continued.teacher if continued else pin_model(site, settings["teacher"], mock=mock)


def source_overlap(site: Site, history: History, manifest: Manifest) -> Overlap:
    exams = pinned_exams(site, history)

    def derive() -> Json:
        tasks = {name: sources.frozen_tasks(site, exam) for name, exam in exams.items()}
        return attrs.asdict(find_overlap(sources.frozen_rows(site, manifest), tasks, history.experiment.dev.name))

    key = hash_json([manifest.fingerprint, [[name, exam.fingerprint] for name, exam in exams.items()]])
    return Overlap(**site.ledger.index.cached(f"overlap:{key}", derive))


def _describe(rows_by_exam: dict[str, list[int]]) -> str:
    def listed(rows: Iterable[int], count: int) -> str:
        return ", ".join(map(str, rows)) + (", ..." if count > 10 else "")

    return "; ".join(
        f"{len(rows)} with {exam}, at row{'s' * (len(rows) > 1)} {listed(rows[:10], len(rows))}"
        for exam, rows in sorted(rows_by_exam.items())
    )


def _overlap_warnings(overlap: Overlap, experiment: Experiment) -> list[str]:
    warnings = [f"near duplicates of exam prompts: {_describe(overlap.near)}"] if overlap.near else []
    if overlap.other_system:
        warnings.append(f"the source's system prompt differs from that of {experiment.dev.name}")
    return warnings


def _rows_without(rows: Path, dropped: set[int], host: Host) -> Path:
    """Jobs read rows in place, unless some must be left out."""
    if not dropped:
        return rows
    kept = host.scratch() / rows.name
    with rows.open("rb") as lines, kept.open("wb") as file:
        file.writelines(line for number, line in enumerate(lines, 1) if number not in dropped)
    return kept
