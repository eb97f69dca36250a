"""The last checks before a launch is approved. Each failure is `E_PREFLIGHT`."""

import os
import shutil

from monte_core.api import Host, Refusal, visible_gpus
from monte_core.catalog.graders import pinned_grader
from monte_core.catalog.models import require_unchanged
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Scored
from monte_core.evidence.records import RIVAL, Exam
from monte_core.runs.eval_plan import EvalLaunch, pinned_exams
from monte_core.runs.grading import describe
from monte_core.runs.pairing import Pairing
from monte_core.runs.regrading import regrade_lines
from monte_core.runs.sheets import read_lines
from monte_core.runs.train_plan import TrainLaunch

_DRIFT_SAMPLE = 16
_found_free: set[int] = set()
"""In a container this process's own work can look foreign, so a GPU is checked until it has been found free."""


def require_lock(history: History, locked: bool) -> None:
    if not locked:
        name = history.experiment.name
        running = [run for run in history.runs if run.status == "running"]
        fix = f"wait, or monte stop {running[-1].name}" if running else "wait for it, or answer its prompt"
        raise Refusal("E_PREFLIGHT", f"another command holds the lock of {name}", fix)


def preflight(site: Site, launch: EvalLaunch | TrainLaunch, host: Host, *, dry: bool) -> None:
    experiment = launch.history.experiment
    require_unchanged(site, experiment.model)
    if isinstance(launch, EvalLaunch):
        _check_rivals(site, launch)
    _check_space(site, launch)
    _check_graders(site, launch.history, host)
    if not dry:
        _check_gpus(launch)


def _check_rivals(site: Site, launch: EvalLaunch) -> None:
    answering = {subject for exam in launch.plan.exams if not exam.baseline for subject in exam.subjects}
    for rival in launch.history.experiment.rivals:
        if RIVAL + rival.name in answering:
            if rival.model:
                require_unchanged(site, rival.model)
            if rival.key_env and not os.environ.get(rival.key_env):
                raise Refusal("E_PREFLIGHT", f"the rival {rival.name} has no key", f"export {rival.key_env}=...")


def _check_space(site: Site, launch: EvalLaunch | TrainLaunch) -> None:
    if isinstance(launch, EvalLaunch):
        # Each answer is held twice until the run ends, at some four bytes a token.
        plan = launch.plan
        lines = (
            one.tasks * len(one.subjects) * (8 * min(one.sampling["max_tokens"], 2048) + 200) for one in plan.exams
        )
        written = plan.repeats * sum(lines)
    else:
        # Training all weights also stores two optimizer moments.
        copies = 3 if launch.plan.settings.get("lora_rank") == 0 else 1
        written = 0 if launch.plan.mock else copies * launch.history.experiment.model.size
    needed, free = written + site.settings.min_free_gb * 1e9, shutil.disk_usage(site.root).free
    if free < needed:
        cause = f"the run needs {needed / 1e9:.2f} GB of free space, and {site.root} has {free / 1e9:.2f} GB"
        raise Refusal("E_PREFLIGHT", cause, f"free some, perhaps with monte prune {launch.plan.experiment}")


def _check_graders(site: Site, history: History, host: Host) -> None:
    for name, manifest in pinned_exams(site, history).items():
        exam, env = history.experiment.exam(name), manifest.environment(site.root)
        if env.format == "plain":
            pinned_grader(site, env.grader)
        if exam.role == "sealed" or not exam.grader.info.deterministic:
            continue
        sample = _stored_sample(site, history, exam)
        if not sample or not describe(site, env, host).regradable:
            continue
        # A grader that fails outright is not drift: the run itself will report it.
        if changed := [line for line in regrade_lines(site, manifest, sample, host) if not line["error"]]:
            example = f"task {changed[0]['id']} from {changed[0]['stored']:g} to {changed[0]['reward']:g}"
            cause = f"the grader of {name} has drifted on {len(changed)} of {len(sample)} stored answers, as {example}"
            raise Refusal("E_PREFLIGHT", cause, "restore what the grader depends on; monte regrade lists them all")


def _stored_sample(site: Site, history: History, exam: Exam) -> list[dict[str, object]]:
    """Evenly spaced answers of the oldest and the newest eval, which between them tend to hold right and wrong ones."""
    scored = [Scored(run, result) for run, _ in history.evals if (result := run.result(exam.name))]
    pairing, sample = Pairing(site, history), []
    for one in scored[:1] + scored[1:][-1:]:
        if path := pairing.find(one):
            stride = max(1, one.result.tasks * history.experiment.repeats // _DRIFT_SAMPLE)
            sample += [line for line in read_lines(path, stride) if "failed" not in line]
    return sample


def _check_gpus(launch: EvalLaunch | TrainLaunch) -> None:
    if isinstance(launch, EvalLaunch):
        count: int | None = launch.setup.info.gpus
    else:
        launcher = launch.chunk.launcher
        count = launcher.gpus_per_node if launcher.local and launch.trainer.info.uses_gpus else 0
    for gpu in (visible_gpus() or [])[:count] if count != 0 else []:
        if gpu.index not in _found_free and gpu.occupied_by:
            cause = f"GPU {gpu.index} ({gpu.name}) is in use by {gpu.occupied_by}"
            raise Refusal("E_PREFLIGHT", cause, "wait for it, or choose free GPUs with CUDA_VISIBLE_DEVICES")
        _found_free.add(gpu.index)
