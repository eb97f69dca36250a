"""What another grader makes of a run's stored answers. It is a trial: no record changes, and it is no evidence."""

import shutil
from statistics import fmean

import attrs

from monte_core import views
from monte_core.api import BadReference, Choice, Environment, Refusal, Task
from monte_core.api._grading import accepted_answers
from monte_core.catalog import sources
from monte_core.catalog.fitting import what_it_compares
from monte_core.evidence.history import Run, RunResult
from monte_core.hosting.graders import GRADER_FILE, chosen_grader, grader_file, grader_name, pin_grader
from monte_core.hosting.grading import grade_all
from monte_core.hosting.host import RunHost, temporary_host
from monte_core.ledger.manifests import Manifest
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.regrade import disagreements_in, graded_lines, open_results
from monte_core.results.result_files import answer_of
from monte_core.tables.references import take_reference


def try_grader(opened: OpenExperiment, run: Run, choice: Choice, *, yes: bool) -> views.Regrade:
    """Grade the answers to each exam that has the dev exam's grader, and list those whose reward would differ."""
    context, experiment = opened.context, opened.experiment
    results, blind = open_results(opened, run)
    exams = [experiment.exam(result.exam) for result in results]
    # A guard or the general exam asks another kind of question, unless it is all that the run has.
    alike = [one.name for one in exams if one.grader.name == experiment.dev.grader.name and not one.general]
    tried = [result for result in results if result.exam in alike or not alike]
    trials: list[views.GraderTrial] = []
    disagreements: list[views.Disagreement] = []
    with temporary_host(context) as host:
        papers = [_with_grader(opened.exams[result.exam], choice, host) for result in tried]
        if urls := sorted({url for env, _ in papers if (url := env.grader.info.destination)}):
            host.say(f"the grader is a model: tasks and answers will leave this machine, for {', '.join(urls)}")
            context.confirm("regrade?", yes=yes)
        for result, (env, tasks) in zip(tried, papers, strict=True):
            lines = graded_lines(opened.reader.require(RunResult(run, result)))
            rewards = grade_all(context, env, host, [(tasks[line["id"]], answer_of(line)) for line in lines])
            differing = disagreements_in(result.exam, lines, rewards)
            for one in differing:
                one["prompt"], one["reference"] = tasks[one["id"]].prompt, tasks[one["id"]].answer
            disagreements += differing
            earned = [reward for reward in rewards if not isinstance(reward, Exception)]
            trials.append(
                {
                    "exam": result.exam,
                    "frozen": experiment.exam(result.exam).grader.name,
                    "grader": {"name": choice.name or env.grader.name, "options": env.grader.options},
                    "answers": len(lines),
                    "failed_tasks": result.failed,
                    "ungraded": len(lines) - len(earned),
                    "stored_mean": fmean(line["reward"] for line in lines) if lines else None,
                    # A mean over the rest would not be of the same answers.
                    "mean": fmean(earned) if earned and len(earned) == len(lines) else None,
                }
            )
    return {
        "run": run.id,
        "experiment": run.plan.experiment,
        "checked": sum(trial["answers"] for trial in trials),
        "disagreements": disagreements,
        "blind": blind,
        "trials": trials,
        "left_out": [result.exam for result in results if result not in tried],
    }


def _with_grader(manifest: Manifest, choice: Choice, host: RunHost) -> tuple[Environment, dict[str, Task]]:
    """Make an exam again, in scratch space, as adding its tasks with another grader would."""
    context, folder = host.context, host.scratch()
    choice = choice if choice.name else _own_with_options(manifest, choice, host)
    name, info = grader_name(context, choice), chosen_grader(context, choice).info
    tasks = {}
    for row in sources.frozen_rows(context, manifest):
        take_reference(row, what_it_compares(context, name, info))
        tasks[row["id"]] = Task.from_row(row)
    if info.needs_answer and (bare := sum(task.answer is None for task in tasks.values())):
        cause = f"the grader {name} needs a reference, which {bare:,} of the tasks of {manifest.ref} lack"
        raise Refusal("E_REFUSAL", cause, "try a grader that needs none, such as FILE.py")
    references = sorted({answer for task in tasks.values() for answer in accepted_answers(task)})
    try:
        pin = pin_grader(context, choice, lambda: references)
    except BadReference as bad:
        raise Refusal(bad.code, f"the grader {name} cannot take {manifest.ref}: {bad.cause}", bad.fix) from bad
    if file := grader_file(choice):
        shutil.copyfile(file, folder / GRADER_FILE)
    # A grader file learns from it which columns there are.
    shutil.copyfile(sources.rows_path(context, manifest), folder / manifest.rows_file)
    plain = context.registry.for_purpose("format", "files")
    return Environment(name=str(manifest.ref), format=plain, folder=folder, grader=pin), tasks


def _own_with_options(manifest: Manifest, choice: Choice, host: RunHost) -> Choice:
    """Read `--grader-set` without `--grader`: the exam's own grader, with those options changed."""
    registry, env = host.context.registry, manifest.environment(host.context.root)
    if env.format != registry.for_purpose("format", "files"):
        raise Refusal("E_REFUSAL", f"the grader of {env.name} takes no --grader-set", "name another with --grader")
    is_file = env.grader.name in registry.with_purpose("grader", "python")
    name = str(env.folder / GRADER_FILE) if is_file else f"{env.grader.name}@{env.grader.info.revision}"
    return attrs.evolve(choice, name=name, options={**env.grader.options, **choice.options})
