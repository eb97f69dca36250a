"""From `monte train`'s flags to a plan. Refusals come in order: names, start, recipe and source, baseline."""

import functools

import attrs

from monte_core import views
from monte_core.api import CanPreview, Chunk, Host, Json, Recipe, Refusal, SourceInfo, Trainer, TrainRequest
from monte_core.catalog import sources
from monte_core.catalog.models import pin_model, tokenizer_folder
from monte_core.catalog.overlap import Overlap
from monte_core.catalog.revisions import at_revision_of
from monte_core.context import Context
from monte_core.evidence import gates, naming
from monte_core.evidence.history import Checkpoint, History
from monte_core.evidence.records import Experiment, ModelPin, PluginSpec, TrainPlan
from monte_core.hosting.grading import describe
from monte_core.ledger.encoding import stored_form
from monte_core.ledger.manifests import Manifest, grader_identity
from monte_core.results.open_experiment import OpenExperiment
from monte_core.training.overlap import describe_overlap, overlap_warnings, rows_to_drop, source_overlap
from monte_core.training.recipes import ALGORITHMS, RecipeFile, load_recipe, with_portable_types
from monte_core.training.shaping import training_rows

SMOKE_STEPS = 2
_MOST_STEPS = 10**9


@attrs.frozen
class PreparedChunk:
    """A plan, with what it takes to check and run it."""

    plan: TrainPlan
    request: TrainRequest
    opened: OpenExperiment
    trainer: Trainer
    chunk: Chunk
    manifest: Manifest
    warnings: tuple[str, ...]

    @property
    def models(self) -> list[ModelPin]:
        """The pinned models that it reads."""
        return [self.opened.experiment.model, *filter(None, [self.plan.teacher])]

    @property
    def gpus(self) -> int | None:
        """How many of this machine's GPUs it takes; None is all."""
        launcher = self.chunk.launcher
        return launcher.gpus_per_node if launcher.local and self.trainer.info.uses_gpus else 0

    @property
    def disk_bytes(self) -> int:
        # Training all weights also stores two optimizer moments.
        copies = 3 if self.plan.settings.get("lora_rank") == 0 else 1
        return 0 if self.plan.mock else copies * self.opened.experiment.model.size


def choose_trainer(context: Context, history: History | None, *named: str | None) -> str:
    """Return the first trainer that is named, or else the default, which for a mock experiment is a mock one."""
    if name := next(filter(None, named), None):
        return name
    registry = context.registry
    if history and history.mock is not False:
        serving = history.default_serving
        if history.mock or (serving and registry.is_mock("serving", serving.name)):
            return registry.default("trainer", mock=True)
    return context.settings.trainer or registry.default("trainer")


def plan_train(opened: OpenExperiment, request: TrainRequest, host: Host, *, needs_baseline: bool) -> PreparedChunk:
    """Plan a chunk. Without `needs_baseline`, the caller will score the base model before it runs."""
    context, history, experiment = opened.context, opened.history, opened.experiment
    ref, recipe = sources.resolve(context, request.source), load_recipe(request.recipe)
    named = [
        naming.find_checkpoint(history, name) for name in (request.parent, request.weights_from) if name is not None
    ]
    continued = named[0].plan if request.parent else None
    if continued and continued.imported:
        cause = f"{named[0].name} was imported, so it has no optimizer to continue"
        raise Refusal("E_REFUSAL", cause, f"start a new stage with --weights-from {named[0].name}")
    inherited = continued.trainer if continued else None
    trainer_name = choose_trainer(context, history, request.trainer, recipe.trainer, inherited)
    trainer = context.registry.trainer(trainer_name)
    launcher_name = request.launcher.name or context.registry.default("launcher")
    launcher = PluginSpec(name=launcher_name, options=dict(request.launcher.options))
    launching = context.registry.launcher(launcher.name, launcher.options)

    parent = _starting_point(history, request, named)
    gates.require_no_ticket(history, "training")
    gates.require_mock_agrees(history, mock=trainer.info.mock, plugin=f"the trainer {trainer_name}")
    manifest = at_revision_of(context, sources.installed(context, ref, "E_PREFLIGHT"), experiment.dev.grader)
    _check_source(experiment, recipe, manifest)
    if continued:
        # The same rows may have been added again under another name.
        if continued.source_fingerprint != manifest.fingerprint:
            _require_same(request, "source", continued.source, str(ref))
        _require_same(request, "source fingerprint", continued.source_fingerprint, manifest.fingerprint)
        _require_same(request, "recipe", continued.algorithm, recipe.algorithm)
        _require_same(request, "trainer", continued.trainer, trainer_name)
    gated = needs_baseline and not request.smoke
    overlap = _overlap(opened, manifest, gated=gated)
    if overlap.rows and not (request.drop_overlap or (continued and continued.dropped_rows)):
        cause = f"{ref} repeats exam prompts: {describe_overlap(overlap.rows)}"
        raise Refusal("E_REFUSAL", cause, "add --drop-overlap to train without those rows")
    dropped = rows_to_drop(overlap, manifest, continued, asked=request.drop_overlap)
    source = _source_info(context, manifest, len(dropped), host)
    settings, seed = _settings(trainer, recipe, source, request, continued, (continued or experiment).seed)
    teacher = _teacher(context, recipe, settings, continued, mock=trainer.info.mock)

    start = parent.plan.step if parent else 0
    chunk = Chunk(
        algorithm=recipe.algorithm,
        settings=settings,
        source=source,
        rows=training_rows(sources.rows_path(context, manifest), dropped, experiment, host),
        start_step=start,
        end_step=start + (min(request.steps, SMOKE_STEPS) if request.smoke else request.steps),
        stage_start=continued.stage_start if continued else start,
        resume=continued is not None,
        seed=seed,
        sampling=experiment.dev.sampling,
        launcher=launching.describe(),
    )
    tokenizer = functools.partial(tokenizer_folder, context, experiment, host)
    facts = trainer.preview(chunk, tokenizer) if isinstance(trainer, CanPreview) else {}
    warnings = [
        *overlap_warnings(overlap, dropped, experiment),
        *facts.pop("warnings", ()),
        *opened.scoreboard.advice(),
    ]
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
        notes=experiment.notes,
        algorithm=recipe.algorithm,
        trainer=trainer_name,
        settings=settings,
        seed=seed,
        source=str(ref),
        source_fingerprint=manifest.fingerprint,
        rows=source.rows,
        dropped_rows=len(dropped),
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
    return PreparedChunk(plan, request, opened, trainer, chunk, manifest, tuple(warnings))


def require_steps(steps: int) -> None:
    if not 1 <= steps <= _MOST_STEPS:
        raise Refusal("E_REFUSAL", f"--steps cannot be {steps}", f"give 1 to {_MOST_STEPS}")


def _starting_point(history: History, request: TrainRequest, named: list[Checkpoint]) -> Checkpoint | None:
    require_steps(request.steps)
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


def _overlap(opened: OpenExperiment, manifest: Manifest, *, gated: bool) -> Overlap:
    try:
        return source_overlap(opened, sources.require_intact(opened.context, manifest, "E_PREFLIGHT"))
    except Refusal as refusal:
        # Reading the rows finds drift early, but a missing baseline is reported first.
        if gated and refusal.code == "E_PREFLIGHT":
            gates.require_baseline(opened.history)
        raise


def _require_same(request: TrainRequest, what: str, before: object, after: object) -> None:
    if before != after:
        cause = f"--parent continues a run, so its {what} cannot change from {before} to {after}"
        raise Refusal("E_REFUSAL", cause, f"keep it, or start a new stage with --weights-from {request.parent}")


def _source_info(context: Context, manifest: Manifest, dropped: int, host: Host) -> SourceInfo:
    if dropped == manifest.rows or manifest.kind == "eval":
        raise Refusal("E_REFUSAL", f"every row of {manifest.ref} is in an exam", "name another --source")
    env = manifest.environment(context.root) if manifest.grader else None
    one_turn = describe(context, env, host).one_turn if env else True
    rows = manifest.rows - dropped
    return SourceInfo(name=str(manifest.ref), kind=manifest.kind, rows=rows, environment=env, one_turn=one_turn)


def _settings(
    trainer: Trainer,
    recipe: RecipeFile,
    source: SourceInfo,
    request: TrainRequest,
    continued: TrainPlan | None,
    seed: int,
) -> tuple[Json, int]:
    """Return every setting, and the seed: the user's, or else `seed`, which is the parent's or the experiment's."""
    inherited = continued.settings if continued else {}
    given = with_portable_types({**inherited, **(recipe.settings or {}), **request.settings})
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
    context: Context, recipe: RecipeFile, settings: Json, continued: TrainPlan | None, *, mock: bool
) -> ModelPin | None:
    if recipe.algorithm != "distill":
        return None
    if not settings.get("teacher"):
        raise Refusal("E_REFUSAL", "distill needs a teacher", "add --set teacher=REPO or --set teacher=FOLDER")
    return continued.teacher if continued else pin_model(context, settings["teacher"], mock=mock)


def show_recipe(context: Context, name: str, trainer: str | None) -> views.Recipe:
    recipe = load_recipe(name)
    trainer = choose_trainer(context, None, trainer, recipe.trainer)
    given = Recipe(algorithm=recipe.algorithm, settings=with_portable_types(recipe.settings or {}))
    settings = context.registry.trainer(trainer).resolve(given, None)
    return {"algorithm": recipe.algorithm, "trainer": trainer, "settings": settings}
