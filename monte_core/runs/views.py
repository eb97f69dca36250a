"""Runs and experiments as the JSON that commands print. Every sealed score is withheld here or not at all."""

import shlex

import attrs

from monte_core.api import Json
from monte_core.catalog.measurement import reward_width
from monte_core.catalog.site import Site
from monte_core.evidence.history import Checkpoint, History, Run
from monte_core.evidence.naming import alias
from monte_core.evidence.records import RIVAL, TARGET, EvalPlan, Experiment, Promotion, Result, total_size
from monte_core.evidence.standing import Standing, proves_gain
from monte_core.evidence.statistics import Delta, detectable_effect, guard_verdict
from monte_core.ledger.files import names_in
from monte_core.ledger.records import as_json, read_record


def delta_view(delta: Delta | None) -> Json | None:
    return attrs.asdict(delta) if delta else None


def run_view(standing: Standing, run: Run, *, with_plan: bool = True) -> Json:
    plan, outcome = run.plan, run.outcome
    written = f"{run.id}/{plan.step}" if run.status == "succeeded" else None
    return {
        "id": run.id,
        "experiment": plan.experiment,
        "kind": plan.kind,
        "status": run.status,
        "admissible": run.admissible,
        "step": plan.step,
        "checkpoint": plan.checkpoint if isinstance(plan, EvalPlan) else written,
        "config_hash": run.started.config_hash,
        **({"plan": as_json(plan)} if with_plan else {}),
        "results": [_result_view(standing, run, result) for result in run.results if result.subject == TARGET],
        "alias": alias(run),
        "label": plan.label,
        "smoke": plan.smoke,
        "mock": plan.mock,
        "started": run.started.time,
        "box": run.started.box,
        "commit": run.started.commit,
        "seconds": outcome.seconds if outcome else None,
        "estimated_seconds": outcome.estimated_seconds if outcome else None,
        "error": outcome.error if outcome else None,
        "warnings": list(outcome.warnings) if outcome else [],
    }


def _result_view(standing: Standing, run: Run, result: Result) -> Json:
    history = standing.history
    exam, blind = history.experiment.exam(result.exam), history.is_blind(result.exam)
    delta, baseline = standing.delta(run, exam.name), history.other_side(run, exam.name)
    rivals = (one for one in run.results if one.exam == exam.name and one.subject.startswith(RIVAL))
    return {
        "exam": exam.name,
        "role": exam.role,
        "tasks": result.tasks,
        "truncated": result.truncated,
        "failed": result.failed,
        "score": None if blind else result.score,
        "low": None if blind else result.low,
        "high": None if blind else result.high,
        "baseline_score": baseline.result.score if baseline and not blind else None,
        "delta": delta_view(delta),
        "rivals": {name: delta_view(one) for name, one in standing.rivals(run, exam.name).items()},
        "rival_scores": {one.subject.removeprefix(RIVAL): None if blind else one.score for one in rivals},
        "guard": guard_verdict(delta, exam.margin) if delta and exam.margin else None,
        "margin": exam.margin,
        "counts": history.counts(run, exam.name),
    }


def experiment_view(experiment: Experiment) -> Json:
    exams = [
        {
            **as_json(exam),
            "grader": exam.grader.name,
            "detectable_effect": detectable_effect(exam.clusters, width=reward_width(exam)),
        }
        for exam in experiment.exams
    ]
    rivals = [{**as_json(rival), "model": rival.model.label if rival.model else None} for rival in experiment.rivals]
    model = {
        "model": experiment.model.source,
        "model_label": experiment.model.label,
        "weights": experiment.model.weights,
    }
    return {**as_json(experiment), **model, "revision": experiment.model.revision, "exams": exams, "rivals": rivals}


def status_view(site: Site, standing: Standing) -> Json:
    history = standing.history
    experiment = history.experiment
    cohort = history.shown.cohort if history.shown else None
    candidates = standing.candidates(cohort) if cohort else []
    selected = standing.selection(cohort) if cohort else None
    baselines = [first for exam in experiment.exams if cohort and (first := history.first(cohort, None, exam.name))]
    cycles = [
        {
            "run": one.dev.run.id,
            "checkpoint": one.checkpoint.name,
            "step": one.checkpoint.plan.step,
            "strike": not one.delta.improved,
            "delta": delta_view(one.delta),
            "score": one.dev.result.score,
            "guards": one.guards,
            "rivals": {
                name: delta_view(delta) for name, delta in standing.rivals(one.dev.run, experiment.dev.name).items()
            },
        }
        for one in candidates
        if one.is_cycle
    ]
    promotions = site.ledger.folder(experiment.name) / "promotions"
    status = {
        "experiment": experiment.name,
        "model": experiment.model.label,
        "mock": bool(history.mock),
        "cohort": cohort,
        "other_cohorts": [other for other in history.cohorts if other != cohort],
        "baseline": [{"run": run.id, **_result_view(standing, run, result)} for run, result in baselines],
        "runs": [run_view(standing, run, with_plan=False) for run in history.runs],
        "checkpoints": _checkpoint_views(site, history),
        "cycles": cycles,
        "candidates": len(candidates),
        "selected": selected.name if selected else None,
        "ticket": {key: as_json(history.tickets[-1])[key] for key in ("attempt", "checkpoint", "time")}
        if history.tickets
        else None,
        "claim": claim_view(standing),
        **attrs.asdict(site.ledger.sealed_reuse(experiment.id)),
        "promotions": [read_record(promotions / name, Promotion).dest for name in names_in(promotions)],
    }
    scored = {one.checkpoint.name: one for one in candidates if None not in one.guards.values()}
    promising = selected is not None and selected.name in scored and scored[selected.name].delta.improved
    unscored = [tip for tip in history.tips if tip.name not in scored]
    command = _next_command(standing, status["promotions"], unscored, promising=promising)
    # Launched here, it would meet another cohort.
    elsewhere = any(run.started.box and run.started.machine != site.ledger.machine for run in history.runs[-1:])
    remote = " --remote" if elsewhere and command.startswith(("monte eval ", "monte loop ")) else ""
    return {**status, "next": command + remote}


def claim_view(standing: Standing) -> Json | None:
    run, delta = standing.history.claim, standing.claim_delta
    if run is None or delta is None or not isinstance(run.plan, EvalPlan):
        return None
    view = run_view(standing, run, with_plan=False)
    return {
        "run": run.id,
        "checkpoint": run.plan.checkpoint,
        "delta": delta_view(delta),
        "verdict": "improved" if delta.improved else "honest-null",
        "rivals": view["results"][0]["rivals"],
        "unbeaten": standing.unbeaten,
        "restarted": len(standing.history.tickets) > 1,
        "results": view["results"],
    }


def _checkpoint_views(site: Site, history: History) -> list[Json]:
    recipes = {name: _recipe(one) for name, one in history.checkpoints.items() if one.run.admissible}
    first = next(iter(recipes.values()), {})
    differing = sorted(
        {key for recipe in recipes.values() for key in recipe | first if recipe.get(key) != first.get(key)}
    )
    return [
        {
            "name": name,
            "step": one.plan.step,
            "parent": one.plan.parent,
            "admissible": one.run.admissible,
            "path": str(folder) if (folder := site.ledger.checkpoint_folder(one)).is_dir() else None,
            "size": total_size(one.files),
            "label": one.plan.label,
            "lost": name in history.lost,
            "differs": {key: recipes[name][key] for key in differing if key in recipes.get(name, ())},
        }
        for name, one in history.checkpoints.items()
    ]


def _recipe(checkpoint: Checkpoint) -> Json:
    plan = checkpoint.plan
    return {**plan.settings, "recipe": plan.algorithm, "source": plan.source, "trainer": plan.trainer}


def _next_command(standing: Standing, promotions: list[str], unscored: list[Checkpoint], *, promising: bool) -> str:
    history = standing.history
    name = history.experiment.name
    if delta := standing.claim_delta:
        if promotions and "://" not in promotions[-1]:
            return f"monte verify {shlex.quote(promotions[-1])}"
        if proves_gain(delta) and not standing.unbeaten and not history.mock and not promotions:
            return f"monte promote {name} --confirm {name} --dest {name}-model"
        return f"monte sync {name}" if delta.method == "unpaired" else f"monte report {name}"
    if running := [run for run in history.runs if run.status == "running"]:
        return f"monte logs {running[-1].name} --follow"
    if history.tickets:
        return f"monte eval {name} --claim"
    if not history.has_baseline:
        return f"monte eval {name}"
    if unscored:
        return f"monte eval {name} --checkpoint {unscored[-1].name}"
    if promising:
        return f"monte eval {name} --claim"
    if not history.tips:
        return f"monte loop {name} --cycles 2 --steps 10 --recipe sft --source SOURCE --from-base"
    tip = history.tips[-1]
    flags = f"--steps {tip.plan.step - tip.plan.start_step} --recipe {tip.plan.algorithm} --source {tip.plan.source}"
    return f"monte loop {name} --cycles 1 {flags} --parent {tip.name}"
