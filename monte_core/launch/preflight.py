"""The last checks before a launch is approved."""

import os
import sys

from monte_core.api import Gpu, Host, Refusal, visible_gpus
from monte_core.catalog.models import gone, is_within_reach, require_unchanged
from monte_core.catalog.unchanged import require_trained
from monte_core.context import Context
from monte_core.evaluation.plan import PreparedEval
from monte_core.evaluation.rivals import answering_rivals
from monte_core.evidence.history import History, RunResult
from monte_core.evidence.records import EvalPlan, Exam
from monte_core.hosting.concurrency import wait_until
from monte_core.hosting.graders import pinned_grader
from monte_core.hosting.grading import describe
from monte_core.launch import room
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.regrade import graded_lines, regrade_lines
from monte_core.training.import_plan import PreparedImport
from monte_core.training.plan import PreparedChunk
from monte_core.vault.rivals import ensure_fitted

Prepared = PreparedEval | PreparedChunk | PreparedImport

_DRIFT_SAMPLE = 16
_RELEASE_SECONDS = 20
_found_free: set[int] = set()
"""The GPUs on which an earlier run of this process may have left its own memory."""


def require_lock(history: History, locked: bool) -> None:
    if not locked:
        name = history.experiment.name
        running = [run for run in history.runs if run.status == "running"]
        fix = f"wait, or monte stop {running[-1].name}" if running else "wait for it, or answer its prompt"
        raise Refusal("E_PREFLIGHT", f"another command holds the lock of {name}", fix)


def preflight(prepared: Prepared, host: Host, *, dry: bool, own_gpus: int = 0) -> None:
    """Refuse what this machine cannot do. The launch's own server is on the first `own_gpus` GPUs."""
    context, experiment = prepared.opened.context, prepared.opened.experiment
    require_unchanged(context, experiment.model)
    for model in () if prepared.plan.mock else prepared.models:
        if not is_within_reach(context, experiment, model):
            raise gone(experiment, model)
    rivals = answering_rivals(prepared.experiment, prepared.plan.exams) if isinstance(prepared, PreparedEval) else []
    for rival in rivals:
        if rival.fit:
            context.registry.load("rival", rival.fit.plugin)
            ensure_fitted(context.vault, experiment, rival)
        if rival.model:
            require_unchanged(context, rival.model)
        if rival.key_env and not os.environ.get(rival.key_env):
            raise Refusal("E_PREFLIGHT", f"the rival {rival.name} has no key", f"export {rival.key_env}=...")
    if isinstance(plan := prepared.plan, EvalPlan) and plan.claim and plan.checkpoint and not dry:
        require_trained(context, prepared.opened.history, prepared.opened.history.checkpoints[plan.checkpoint])
    _check_room(context, prepared)
    _check_graders(prepared.opened, host)
    # A trainer that outlived its monte holds the GPUs until this launch waits for it or ends it.
    if not dry and prepared.gpus != 0 and not any(run.outlived for run in prepared.opened.history.runs):
        _check_gpus(prepared.gpus, own_gpus)


def _check_room(context: Context, prepared: Prepared) -> None:
    if isinstance(prepared, PreparedChunk):
        room.require_gpu_memory(prepared)
        room.require_chunk_space(prepared)
    elif prepared.disk_bytes > room.free_bytes(context):
        raise room.no_space(context, "run", prepared.disk_bytes, room.freeing_fix(context, prepared.plan.experiment))


def _check_graders(opened: OpenExperiment, host: Host) -> None:
    context = opened.context
    for name, manifest in opened.exams.items():
        exam, env = opened.experiment.exam(name), manifest.environment(context.root)
        if env.format in context.registry.with_purpose("format", "files"):
            pinned_grader(context, env.grader)
        if exam.role == "sealed" or not exam.grader.info.deterministic:
            continue
        sample = _stored_sample(opened, exam)
        if not sample or not describe(context, env, host).regradable:
            continue
        # A grader that fails outright is not drift: the run itself will report it.
        if changed := [line for line in regrade_lines(context, manifest, sample, host) if not line["error"]]:
            example = f"task {changed[0]['id']} from {changed[0]['stored']:g} to {changed[0]['reward']:g}"
            cause = f"the grader of {name} has drifted on {len(changed)} of {len(sample)} stored answers, as {example}"
            raise Refusal("E_PREFLIGHT", cause, "restore what the grader depends on; monte regrade lists them all")


def _stored_sample(opened: OpenExperiment, exam: Exam) -> list[dict[str, object]]:
    """Pick evenly spaced answers of the oldest and the newest eval, which tend to hold both right and wrong ones."""
    scored = [RunResult(run, result) for run, _ in opened.history.evals if (result := run.result(exam.name))]
    sample = []
    for one in scored[:1] + scored[1:][-1:]:
        if path := opened.reader.find(one):
            stride = max(1, one.result.tasks * opened.experiment.repeats // _DRIFT_SAMPLE)
            sample += graded_lines(path, stride)
    return sample


def _check_gpus(count: int | None, own: int) -> None:
    # The driver frees the memory of a loop's last run some time after its process has gone.
    wait_until(lambda: not any(gpu.index in _found_free for gpu in _taken(count, own)), _RELEASE_SECONDS, 0.2)
    if taken := _taken(count, own):
        cause = f"GPU {taken[0].index} ({taken[0].name}) is in use by {taken[0].occupied_by}"
        raise Refusal("E_PREFLIGHT", cause, "wait for it, or choose free GPUs with CUDA_VISIBLE_DEVICES")
    _found_free.update(gpu.index for gpu in (visible_gpus() or [])[:count])


def _taken(count: int | None, own: int) -> list[Gpu]:
    """List which of the first `count` GPUs another process uses, apart from the first `own`."""
    gpus, torch = visible_gpus() or [], sys.modules.get("torch")
    # In a container, this process shows under another pid or none, and so may be a GPU's one occupant.
    unlisted = torch and torch.cuda.is_initialized() and not any(os.getpid() in gpu.pids for gpu in gpus)
    ours = {gpu.index for gpu in gpus if unlisted and gpu.index in _found_free and len(gpu.pids) <= 1}
    return [gpu for gpu in gpus[own:count] if gpu.occupied_by and gpu.index not in ours]
