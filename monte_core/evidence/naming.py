"""Finding the run, checkpoint or exam that a user names. Nothing is ever picked by order."""

import re

from monte_core.api import Refusal, nearest
from monte_core.evidence.history import Checkpoint, History, Run
from monte_core.evidence.records import GENERAL, Exam, Experiment, bare_name

LATEST = "latest"


def split_run_name(name: str) -> tuple[str, str]:
    experiment, slash, run = name.partition("/")
    if not (experiment and slash and run):
        fix = f"name it as {experiment or 'EXP'}/RUN, where RUN is an id, eval@N, train@N, claim or latest"
        raise Refusal("E_NOT_FOUND", f"{name!r} does not name a run", fix)
    return experiment, run


def alias(run: Run) -> str | None:
    if not run.admissible:
        return None
    if run.scores_only_rivals:
        return "rivals"
    return "claim" if run.is_claim else f"{run.plan.kind}@{run.plan.step}"


def find_run(history: History, name: str) -> Run:
    experiment = history.experiment.name
    if run := history.by_id.get(name.upper()):
        return run
    if name == "claim" and history.claim:
        return history.claim
    if name == LATEST and history.runs:
        return history.runs[-1]
    matches = [run for run in history.runs if alias(run) == name]
    if len(matches) > 1:
        ids = ", ".join(run.id for run in matches)
        raise Refusal("E_REFUSAL", f"{experiment}/{name} names several runs: {ids}", f"name one, as {matches[0].name}")
    if not matches:
        known = [alias(run) or run.id for run in history.runs]
        fix = f"{nearest(name, known)}; monte status {experiment}"
        raise Refusal("E_NOT_FOUND", f"{experiment} has no run {name}", fix)
    return matches[0]


def find_checkpoint(history: History, name: str) -> Checkpoint:
    experiment = history.experiment.name
    if checkpoint := history.checkpoints.get(name.upper()):
        return checkpoint
    why = "" if re.fullmatch(r"\w{26}/\d+", name) else ": a checkpoint is RUN/STEP with the run's id, never an alias"
    fix = f"{nearest(name, history.checkpoints)}; monte status {experiment}"
    raise Refusal("E_NOT_FOUND", f"{experiment} has no checkpoint {name}{why}", fix)


def usable(history: History, checkpoint: Checkpoint) -> Checkpoint:
    """Return the checkpoint if it may be scored or trained further, and otherwise refuse."""
    fix = f"monte status {history.experiment.name}"
    if not checkpoint.run.admissible:
        raise Refusal("E_REFUSAL", f"{checkpoint.name} comes from a smoke run, which is not evidence", fix)
    if checkpoint.name in history.lost:
        raise Refusal("E_NOT_FOUND", f"the only copy of {checkpoint.name} was pruned", fix)
    return checkpoint


def checkpoint_at(history: History, step: int) -> Checkpoint:
    at_step = [one for one in history.checkpoints.values() if one.plan.step == step and one.run.admissible]
    if not at_step:
        name = history.experiment.name
        raise Refusal("E_NOT_FOUND", f"{name} has no admissible checkpoint at step {step}", f"monte status {name}")
    return the_only(history, at_step, f"checkpoints at step {step}")


def the_only(history: History, checkpoints: list[Checkpoint], what: str) -> Checkpoint:
    if len(checkpoints) > 1:
        names = ", ".join(checkpoint.name for checkpoint in checkpoints)
        fix = f"monte eval {history.experiment.name} --checkpoint {checkpoints[-1].name}"
        raise Refusal("E_REFUSAL", f"there are several {what}: {names}", fix)
    return checkpoints[0]


def find_exam(experiment: Experiment, name: str) -> Exam:
    """Find an exam by `name@N`, by name, or as `dev` or `test`. The two words win, so `test` is always sealed."""
    if name in ("dev", "test"):
        return experiment.dev if name == "dev" else experiment.test
    matches = [exam for exam in experiment.exams if name in (exam.name, bare_name(exam.name))]
    matches = matches or [exam for exam in experiment.exams if exam.general and name == GENERAL]
    if len(matches) > 1:
        raise Refusal("E_REFUSAL", f"{name} names several exams", f"add the version, as {matches[0].name}")
    if not matches:
        known = ["dev", "test", *(exam.name for exam in experiment.exams)]
        raise Refusal("E_NOT_FOUND", f"{experiment.name} has no exam {name}", nearest(name, known))
    return matches[0]
