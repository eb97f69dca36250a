"""Gathering a claimed checkpoint's evidence from its experiment's records."""

from collections.abc import Iterator

from monte_core.api import Json, Refusal
from monte_core.catalog import sources
from monte_core.catalog.inventory import find_manifest
from monte_core.context import Context
from monte_core.evidence.history import Checkpoint, History, Run, RunResult
from monte_core.evidence.provenance import PROVENANCE
from monte_core.evidence.records import BASE, RIVAL, TARGET, UNKNOWN, EvalPlan
from monte_core.ledger.encoding import FORMAT, as_json, stored_form
from monte_core.promotion.evidence_file import concluded, exam_evidence
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.summaries import experiment_view, status_view
from monte_core.training.overlap import contained_warnings, rows_to_drop, source_overlap

_FROM_STATUS = ("cycles", "candidates", "other_claims", "visible_uses", "general")
_LEARNS_ANSWERS = ("sft", "dpo", UNKNOWN)


def gather_evidence(opened: OpenExperiment, checkpoint: Checkpoint) -> Json:
    history, status = opened.history, status_view(opened.context, opened.scoreboard, opened.details)
    experiment, claim = history.experiment, history.claim
    assert claim is not None and isinstance(claim.plan, EvalPlan)
    exams, runs = [], {claim.id: claim}
    for result in claim.results:
        if result.subject == TARGET:
            others = (BASE, *experiment.rival_subjects)
            sides = {TARGET: RunResult(claim, result)}
            sides |= {name: side for name in others if (side := history.other_side(claim, result.exam, name))}
            runs |= {side.run.id: side.run for side in sides.values()}
            scores = {name: opened.reader.scores(side) for name, side in sides.items()}
            frozen = experiment.exam(result.exam)
            exam = exam_evidence(frozen.name, scores, frozen.grader.info.range, experiment.repeats, frozen.metric)
            rivals = {name: side for name, side in sides.items() if name.startswith(RIVAL)}
            exam["unanswered"] = {name: opened.reader.unanswered(side) for name, side in rivals.items()}
            exam["sent"] = {name: side.result.sent for name, side in rivals.items() if side.result.sent}
            exams.append({**exam, "failed": result.failed, "base_unfinished": sides[BASE].result.unfinished})
    measurement = {**experiment_view(experiment), "serving": None}
    if experiment.model.files:
        measurement["model"] = experiment.model.label
    evidence: Json = stored_form(
        {
            "format": FORMAT,
            "experiment": experiment.name,
            "checkpoint": checkpoint.name,
            "verdict": "improved",
            "files": checkpoint.servable,
            "measurement": measurement,
            "lineage": [_pinned(one.run) for one in reversed(list(history.lineage(checkpoint.name)))],
            "evals": [_pinned(run) for run in runs.values()],
            "tickets": history.tickets,
            "exams": exams,
            "restarted": len(history.tickets) > 1,
            **_provenance(opened.context, history, checkpoint.name),
            **{key: value for key, value in status.items() if key in _FROM_STATUS},
        }
    )
    if warnings := [*opened.scoreboard.drift(claim.plan.cohort), *_contained_prompts(opened, checkpoint)]:
        evidence["warnings"] = warnings
    return concluded(evidence)


def _contained_prompts(opened: OpenExperiment, checkpoint: Checkpoint) -> Iterator[str]:
    """Repeat what the lineage's plans warned of: rows that were trained on, and hold an exam's prompt."""
    used = [source for one in opened.history.lineage(checkpoint.name) for source in one.plan.sources]
    # Of the stages that share a source, the one that dropped the fewest rows saw the most.
    for source in {one.name: one for one in sorted(used, key=lambda one: -one.dropped_rows)}.values():
        if source.name == UNKNOWN:
            continue
        try:
            manifest = sources.intact(opened.context, sources.resolve(opened.context, source.name), "E_PREFLIGHT")
        except Refusal:
            manifest = None
        if not manifest or manifest.fingerprint != source.fingerprint:
            yield f"{source.name} could no longer be read, so it may hold exam prompts inside other text"
            continue
        overlap = source_overlap(opened, manifest)
        dropped = rows_to_drop(overlap, manifest, source, asked=False)
        yield from (f"{source.name}: {warning}" for warning in contained_warnings(overlap, dropped))


def _pinned(run: Run) -> Json:
    return {"run": run.id, "config_hash": run.started.config_hash, "plan": as_json(run.plan)}


def _provenance(context: Context, history: History, checkpoint: str) -> Json:
    """Return what the evidence adds: the provenance of each generated dataset, and None for one that is gone."""
    plans = (one.plan for one in reversed(list(history.lineage(checkpoint))))
    used = {one.name: one for plan in plans if plan.algorithm in _LEARNS_ANSWERS for one in plan.sources}
    found: Json = {}
    for name, source in used.items():
        if name != UNKNOWN:
            manifest = find_manifest(context, name)
            if not manifest or manifest.fingerprint != source.fingerprint:
                found[name] = None
            elif PROVENANCE in manifest.details:
                found[name] = manifest.details[PROVENANCE]
    return {PROVENANCE: found} if found else {}
