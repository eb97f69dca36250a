"""Runs and experiments as the JSON that commands print. Every sealed score is withheld here or not at all."""

from collections.abc import Sequence
from typing import cast

import attrs

from monte_core import views
from monte_core.api import Json
from monte_core.catalog.cautions import reward_width
from monte_core.context import Context
from monte_core.evidence.conclusions import Alternative, strongest, unanswered_by
from monte_core.evidence.halving import Sweep, Trial, recorded_sweep, sweep_runs
from monte_core.evidence.history import Checkpoint, History, Run, RunResult
from monte_core.evidence.naming import alias
from monte_core.evidence.records import TARGET, Breakdown, EvalPlan, Experiment, Result, Rival, total_size
from monte_core.evidence.scoreboard import Candidate, General, Scoreboard
from monte_core.evidence.statistics import Delta, detectable_effect, guard_verdict
from monte_core.ledger.encoding import as_json
from monte_core.results.details import Details
from monte_core.results.figures import figures_view, usage_view
from monte_core.results.next_step import next_command, status_warnings


def delta_view(delta: Delta) -> views.Delta:
    return cast(views.Delta, attrs.asdict(delta))


def delta_columns(name: str, delta: views.Delta | None) -> dict[str, float | None]:
    """Flatten a delta into `NAME`, `NAME_low` and `NAME_high`."""
    values = (delta["value"], delta["low"], delta["high"]) if delta else (None,) * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def strongest_view(alternatives: Sequence[Alternative]) -> views.Strongest | None:
    best = strongest(alternatives)
    return {"name": best.name, "score": best.score, "delta": delta_view(best.delta)} if best else None


def run_view(scoreboard: Scoreboard, details: Details, run: Run) -> views.Run:
    view = cast(views.Run, {**run_summary(scoreboard, details, run), "plan": as_json(plan := run.plan)})
    if run is scoreboard.history.claim and scoreboard.conclusion:
        view["conclusion"] = scoreboard.conclusion
    scored_rivals = run.admissible and any(result.subject != TARGET for result in run.results)
    if scored_rivals and isinstance(plan, EvalPlan) and not plan.checkpoint:
        view["baseline"] = _baseline_views(scoreboard, details, plan.cohort)
        view["advice"] = scoreboard.advice(plan.cohort)
    return view


def _baseline_views(scoreboard: Scoreboard, details: Details, cohort: Json) -> list[views.Baseline]:
    firsts = (scoreboard.history.first(cohort, None, exam.name) for exam in scoreboard.history.experiment.exams)
    return [{"run": run.id, **_result_view(scoreboard, details, run, result)} for run, result in filter(None, firsts)]


def run_summary(scoreboard: Scoreboard, details: Details, run: Run) -> views.RunSummary:
    plan, outcome = run.plan, run.outcome
    return {
        "id": run.id,
        "experiment": plan.experiment,
        "kind": plan.kind,
        "status": run.status,
        "admissible": run.admissible,
        "step": plan.step,
        "checkpoint": run.checkpoint,
        "config_hash": run.started.config_hash,
        "results": [
            _result_view(scoreboard, details, run, result) for result in run.results if result.subject == TARGET
        ],
        "alias": alias(run),
        "label": plan.label,
        "smoke": plan.smoke,
        "mock": plan.mock,
        "started": run.started.time,
        "box": run.started.box,
        "commit": run.started.commit,
        "seconds": outcome.seconds if outcome else None,
        "estimated_seconds": outcome.estimated_seconds if outcome else None,
        "error": cast(views.Error | None, outcome.error) if outcome else None,
        "warnings": list(outcome.warnings) if outcome else [],
        "outlived": run.outlived,
        "resumed_at": outcome.resumed_at if outcome else None,
        "unmerged": bool(outcome and outcome.unmerged),
    }


def _result_view(scoreboard: Scoreboard, details: Details, run: Run, result: Result) -> views.ExamResult:
    history = scoreboard.history
    exam, blind = history.experiment.exam(result.exam), history.is_blind(result.exam)
    delta, baseline = scoreboard.delta(run, exam.name), history.other_side(run, exam.name)
    alternatives, rivals = scoreboard.alternatives(run, exam.name), history.rival_results(run, exam.name)
    own = RunResult(run, result)

    def shown(side: RunResult | None) -> Breakdown:
        return details.breakdown(side) if side and not blind else Breakdown()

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
        "delta": delta_view(delta) if delta else None,
        "rivals": _deltas_by_name(alternatives),
        "rival_scores": {rival.name: None if blind else side.result.score for rival, side in rivals},
        "strongest": strongest_view(alternatives),
        "guard": guard_verdict(delta, exam.margin) if delta and exam.margin else None,
        "margin": exam.margin,
        "counts": history.counts(run, exam.name),
        "metric": exam.metric or "reward",
        **figures_view(shown(own), shown(baseline), history.experiment.repeats),
        "rival_usage": {rival.name: usage_view(shown(side), rival) for rival, side in rivals},
        "rival_unanswered": {
            rival.name: None if blind else as_json(scoreboard.unanswered(side)) for rival, side in rivals
        },
        "rival_sent": {rival.name: cast(views.Sent, sent) for rival, side in rivals if (sent := side.result.sent)},
        "unanswered_by": list(unanswered_by(alternatives)),
        "slices": details.slices(baseline, own, history.experiment.slices) if baseline and not blind else [],
    }


def _deltas_by_name(alternatives: Sequence[Alternative]) -> dict[str, views.Delta]:
    return {one.name: delta_view(one.delta) for one in alternatives}


def rival_view(rival: Rival) -> views.Rival:
    stored = as_json(rival)
    fit = {key: stored["fit"][key] for key in views.Fit.__annotations__} if rival.fit else None
    derived: Json = {"title": rival.title, "model": rival.model.label if rival.model else None, "fit": fit}
    derived |= {"input_price": rival.input_price, "output_price": rival.output_price}
    derived |= {"max_tokens": rival.max_tokens, "extra": rival.extra, "again": rival.again}
    return cast(views.Rival, {key: (stored | derived)[key] for key in views.Rival.__annotations__})


def experiment_view(experiment: Experiment) -> views.Experiment:
    exams = [
        {
            **{key: value for key, value in as_json(exam).items() if key in views.Exam.__annotations__},
            "grader": exam.grader.name,
            "detectable_effect": detectable_effect(exam.units, width=reward_width(exam)),
            "metric": exam.metric or "reward",
            "general": exam.general,
        }
        for exam in experiment.exams
    ]
    rivals = {"rivals": list(map(rival_view, experiment.rivals)), "left_out": experiment.left_out}
    model: Json = {
        "model": experiment.model.source,
        "model_label": experiment.model.label,
        "weights": experiment.model.weights,
        "revision": experiment.model.revision,
    }
    measure = {"exams": exams, "metric": experiment.test.metric or "reward", "slices": list(experiment.slices)}
    model |= {"chat": as_json(experiment.chat), "notes": list(experiment.notes)}
    frozen = {key: value for key, value in as_json(experiment).items() if key != "earlier"}
    return cast(views.Experiment, {**frozen, **model, **measure, **rivals})


def announce_experiment(context: Context, experiment: Experiment, cautions: list[str]) -> views.NewExperiment:
    """Warn of whatever limits a new experiment, and return its view."""
    warnings = list(cautions)
    reuse = context.ledger.sealed_reuse(experiment.id)
    if reuse.other_claims or reuse.visible_uses:
        counts = f"{reuse.other_claims} other claims and {reuse.visible_uses} visible uses"
        warnings.append(f"its sealed prompts have had {counts}")
    for warning in warnings:
        context.console.warn(warning)
    return {**experiment_view(experiment), "warnings": warnings, "next": f"monte eval {experiment.name}"}


def status_view(context: Context, scoreboard: Scoreboard, details: Details, last: int | None = None) -> views.Status:
    """Describe an experiment. With `last`, its lists hold only so many, and what the rest of the view refers to."""
    history = scoreboard.history
    experiment = history.experiment
    cohort = history.shown.cohort if history.shown else None
    candidates = scoreboard.candidates(cohort) if cohort else []
    selected = scoreboard.selected
    ticket, reuse = next(reversed(history.tickets), None), context.ledger.sealed_reuse(experiment.id)
    promotions = [promotion.dest for promotion in context.ledger.promotions(experiment.name)]
    sweeps = {key: recorded_sweep(scoreboard, runs) for key, runs in sweep_runs(history).items()}
    command = next_command(scoreboard, candidates, selected, sweeps, promotions, context.ledger)
    every, newest = [one for one in candidates if one.is_cycle], slice(-last if last else None, None)
    cycles = [one for one in every[: -(last or len(every))] if one.checkpoint is selected] + every[newest]
    baseline = _baseline_views(scoreboard, details, cohort) if cohort else []
    named = {*(one.id for one in history.runs[newest]), *(one["run"] for one in baseline)}
    named |= {one.dev.run.id for one in cycles}
    runs = [run for run in history.runs if run.id in named or run.status == "running" or run is history.claim]
    checkpoints = _checkpoint_views(context, history, newest)
    status: views.Status = {
        "experiment": experiment.name,
        "model": experiment.model.label,
        "mock": bool(history.mock),
        "cohort": cohort,
        "other_cohorts": [other for other in history.cohorts if other != cohort],
        "baseline": baseline,
        "runs": [run_summary(scoreboard, details, run) for run in runs],
        "checkpoints": checkpoints,
        "cycles": [_cycle_view(scoreboard, one, cohort or {}) for one in cycles],
        "sweeps": [_sweep_view(sweep, selected) for sweep in sweeps.values()],
        "candidates": len(candidates),
        "selected": selected.name if selected else None,
        "ticket": {"attempt": ticket.attempt, "checkpoint": ticket.checkpoint, "time": ticket.time} if ticket else None,
        "claim": _claim_view(scoreboard, details),
        "other_claims": reuse.other_claims,
        "visible_uses": reuse.visible_uses,
        "promotions": promotions,
        "advice": scoreboard.advice(),
        "general": _general_view(scoreboard.selected_general),
        "conflicts": list(history.conflicts),
        "unscored": scoreboard.unscored,
        "warnings": status_warnings(scoreboard, sweeps),
        "next": command,
    }
    if last:
        status["earlier"] = {
            "runs": len(history.runs) - len(runs),
            "cycles": len(every) - len(cycles),
            "checkpoints": len(history.checkpoints) - len(checkpoints),
        }
    return status


def _cycle_view(scoreboard: Scoreboard, cycle: Candidate, cohort: Json) -> views.Cycle:
    alternatives = scoreboard.alternatives(cycle.dev.run, cycle.dev.result.exam)
    return {
        "run": cycle.dev.run.id,
        "checkpoint": cycle.checkpoint.name,
        "step": cycle.checkpoint.plan.step,
        "strike": not cycle.delta.improved,
        "delta": delta_view(cycle.delta),
        "score": cycle.dev.result.score,
        "guards": cycle.guards,
        "general": _general_view(scoreboard.general(cohort, cycle.checkpoint.name)),
        "rivals": _deltas_by_name(alternatives),
        "strongest": strongest_view(alternatives),
        "unanswered_by": list(unanswered_by(alternatives)),
    }


def _sweep_view(sweep: Sweep, selected: Checkpoint | None) -> views.Sweep:
    trials = [_trial_view(trial, selected) for trial in sweep.trials]
    return {"cycles": sweep.cycles, "chunks_left": sweep.chunks_left, "finished": not sweep.due, "trials": trials}


def _trial_view(trial: Trial, selected: Checkpoint | None) -> views.Trial:
    last = trial.scored[-1] if trial.scored else None
    return {
        "number": trial.number,
        "settings": trial.settings,
        "state": trial.state,
        "cycles": len(trial.scored),
        "checkpoint": last.checkpoint.name if last else None,
        "score": last.dev.result.score if last else None,
        "delta": delta_view(last.delta) if last else None,
        "selected": selected is not None and any(one.name == selected.name for one in trial.checkpoints),
        "error": cast(views.Error | None, trial.error) if trial.state == "failed" else None,
    }


def _general_view(general: General | None) -> views.General | None:
    return cast(views.General, general._asdict() | {"delta": delta_view(general.delta)}) if general else None


def _claim_view(scoreboard: Scoreboard, details: Details) -> views.Claim | None:
    run, delta = scoreboard.history.claim, scoreboard.claim_delta
    if run is None or delta is None or run.checkpoint is None:
        return None
    view = run_summary(scoreboard, details, run)
    return {
        "run": run.id,
        "checkpoint": run.checkpoint,
        "delta": delta_view(delta),
        "verdict": "improved" if delta.improved else "honest-null",
        "rivals": view["results"][0]["rivals"],
        "strongest": view["results"][0]["strongest"],
        "unanswered_by": view["results"][0]["unanswered_by"],
        "conclusion": scoreboard.conclusion or "",
        "unbeaten": scoreboard.unbeaten,
        "restarted": len(scoreboard.history.tickets) > 1,
        "results": view["results"],
    }


def _checkpoint_views(context: Context, history: History, which: slice) -> list[views.Checkpoint]:
    recipes = {name: _recipe(one) for name, one in history.checkpoints.items() if one.run.admissible}
    first = next(iter(recipes.values()), {})
    differing = sorted({key for one in recipes.values() for key in one | first if one.get(key) != first.get(key)})
    return [
        {
            "name": name,
            "step": one.plan.step,
            "parent": one.plan.parent,
            "admissible": one.run.admissible,
            "path": str(folder) if (folder := context.ledger.checkpoint_folder(one)).is_dir() else None,
            "size": total_size(one.files),
            "label": one.plan.label,
            "lost": name in history.lost,
            "differs": {key: recipes[name][key] for key in differing if key in recipes.get(name, ())},
        }
        for name, one in list(history.checkpoints.items())[which]
    ]


def _recipe(checkpoint: Checkpoint) -> Json:
    plan = checkpoint.plan
    if plan.imported:
        return {"imported": plan.imported.label, "source": plan.source}
    return {**plan.settings, "recipe": plan.algorithm, "source": plan.source, "trainer": plan.trainer}
