"""Running the frozen grader again over stored answers."""

import math
from collections.abc import Iterator
from pathlib import Path

import attrs

from monte_core import views
from monte_core.api import Host, Json, Refusal
from monte_core.catalog import sources
from monte_core.catalog.inventory import local_experiments, require_regradable
from monte_core.catalog.revisions import adding_again, revision_name
from monte_core.context import Context
from monte_core.evidence.history import Run, RunResult
from monte_core.evidence.records import TARGET, Result
from monte_core.hosting.graders import revised_pins
from monte_core.hosting.grading import grade_all
from monte_core.hosting.host import temporary_host
from monte_core.hosting.log import explain
from monte_core.ledger.manifests import Manifest, Ref
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.result_files import answer_of, read_lines


def regrade_lines(context: Context, manifest: Manifest, lines: list[Json], host: Host) -> list[views.Disagreement]:
    """Grade stored lines again, and return those that now get another reward, or none."""
    wanted = {line["id"] for line in lines}
    tasks = {task.id: task for task in sources.frozen_tasks(context, manifest) if task.id in wanted}
    answers = [(tasks[line["id"]], answer_of(line)) for line in lines]
    rewards = grade_all(context, manifest.environment(context.root), host, answers)
    return disagreements_in(str(manifest.ref), lines, rewards)


def graded_lines(path: Path, stride: int = 1) -> list[Json]:
    """Read a result's answers, without the failures that were counted as wrong."""
    return [line for line in read_lines(path, stride) if "failed" not in line]


def disagreements_in(exam: str, lines: list[Json], rewards: list[float | Exception]) -> list[views.Disagreement]:
    return [
        {
            "exam": exam,
            "id": line["id"],
            "repeat": line["repeat"],
            "stored": line["reward"],
            "text": line["text"],
            "reward": None if isinstance(reward, Exception) else reward,
            "error": explain(reward) if isinstance(reward, Exception) else None,
        }
        for line, reward in zip(lines, rewards, strict=True)
        if isinstance(reward, Exception) or not math.isclose(reward, line["reward"], abs_tol=1e-9)
    ]


def newer_revision(context: Context, ref: Ref) -> views.NewerRevision | None:
    """Grade an environment's stored answers by its grader's newest revision, if it pins an older one."""
    manifest = sources.intact(context, ref, "E_REFUSAL")
    pinned = manifest.grader
    if not pinned or not (pins := revised_pins(context, pinned)) or pins[0].info.revision == pinned.info.revision:
        return None
    answers, differ, revised = 0, 0, attrs.evolve(manifest, grader=pins[0])
    with temporary_host(context) as host:
        for lines in _open_answers(context, manifest):
            answers += len(lines)
            differ += len(regrade_lines(context, revised, lines, host))
    names = revision_name(pinned), revision_name(pins[0])
    command = adding_again(context, manifest, pins[0])
    return {"pinned": names[0], "newest": names[1], "answers": answers, "differ": differ, "command": command}


def _open_answers(context: Context, manifest: Manifest) -> Iterator[list[Json]]:
    """Yield the graded lines of each result on this data root that is not blind."""
    name = str(manifest.ref)
    for experiment in local_experiments(context):
        if any(exam.name == name and exam.grader == manifest.grader for exam in experiment.exams):
            opened = OpenExperiment(context, experiment.name)
            runs = () if opened.history.is_blind(name) else opened.history.runs
            for side in (RunResult(run, result) for run in runs for result in run.results if result.exam == name):
                if path := opened.reader.find(side):
                    yield graded_lines(path)


def open_results(opened: OpenExperiment, run: Run) -> tuple[list[Result], list[str]]:
    """Return a run's own results that may be shown, and the names of the exams that are blind."""
    if run.scores_only_rivals:
        raise Refusal("E_REFUSAL", f"{run.name} scored only rivals", "name an eval of the base model or a checkpoint")
    results = [result for result in run.results if result.subject == TARGET]
    if not results:
        raise Refusal("E_REFUSAL", f"{run.name} has no finished answers", "name an eval that succeeded")
    blind = [result.exam for result in results if opened.history.is_blind(result.exam)]
    if len(blind) == len(results):
        raise Refusal("E_REFUSAL", f"{run.name} is sealed, and blind until the claim", "name an eval on a visible exam")
    return [result for result in results if result.exam not in blind], blind


def regrade_run(opened: OpenExperiment, run: Run) -> views.Regrade:
    results, blind = open_results(opened, run)
    context, manifests = opened.context, opened.exams
    checked, disagreements = 0, []
    with temporary_host(context) as host:
        for result in results:
            require_regradable(context, manifests[result.exam], host)
            lines = graded_lines(opened.reader.require(RunResult(run, result)))
            checked += len(lines)
            disagreements += regrade_lines(context, manifests[result.exam], lines, host)
    return {
        "run": run.id,
        "experiment": run.plan.experiment,
        "checked": checked,
        "disagreements": disagreements,
        "blind": blind,
    }
