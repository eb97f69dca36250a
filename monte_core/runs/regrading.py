"""Running the frozen grader again: over stored answers, or over each task's own reference."""

import math

from monte_core.api import Answer, Host, Json, Refusal
from monte_core.catalog import sources
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Run, Scored
from monte_core.evidence.records import TARGET
from monte_core.ledger.manifests import Manifest
from monte_core.runs.eval_plan import pinned_exams
from monte_core.runs.grading import describe, explain, grade_all
from monte_core.runs.pairing import Pairing
from monte_core.runs.sheets import answer_of, read_lines


def regrade_lines(site: Site, manifest: Manifest, lines: list[Json], host: Host) -> list[Json]:
    """The stored lines that now get another reward, or none."""
    wanted = {line["id"] for line in lines}
    tasks = {task.id: task for task in sources.frozen_tasks(site, manifest) if task.id in wanted}
    answers = [(tasks[line["id"]], answer_of(line)) for line in lines]
    rewards = grade_all(site, manifest.environment(site.root), host, answers)
    return [
        {"id": line["id"], "repeat": line["repeat"], "stored": line["reward"], "text": line["text"], **_reward(reward)}
        for line, reward in zip(lines, rewards, strict=True)
        if isinstance(reward, Exception) or not math.isclose(reward, line["reward"], abs_tol=1e-9)
    ]


def _reward(reward: float | Exception) -> Json:
    failed = isinstance(reward, Exception)
    return {"reward": None if failed else reward, "error": explain(reward) if isinstance(reward, Exception) else None}


def _require_regradable(site: Site, manifest: Manifest, host: Host) -> None:
    if not describe(site, manifest.environment(site.root), host).regradable:
        cause = f"{manifest.ref} cannot grade an answer without the model"
        raise Refusal("E_REFUSAL", cause, "try it with monte eval --smoke")


def regrade_run(site: Site, history: History, run: Run, host: Host) -> Json:
    results = [result for result in run.results if result.subject == TARGET]
    if not results:
        raise Refusal("E_REFUSAL", f"{run.name} has no finished answers", "name an eval that succeeded")
    blind = [result.exam for result in results if history.is_blind(result.exam)]
    if len(blind) == len(results):
        raise Refusal("E_REFUSAL", f"{run.name} is sealed, and blind until the claim", "name an eval on a visible exam")
    manifests, pairing = pinned_exams(site, history), Pairing(site, history)
    checked, disagreements = 0, []
    for result in results:
        if result.exam not in blind:
            _require_regradable(site, manifests[result.exam], host)
            lines = [line for line in read_lines(pairing.require(Scored(run, result))) if "failed" not in line]
            checked += len(lines)
            disagreements += [
                {"exam": result.exam, **one} for one in regrade_lines(site, manifests[result.exam], lines, host)
            ]
    return {
        "run": run.id,
        "experiment": run.plan.experiment,
        "checked": checked,
        "disagreements": disagreements,
        "blind": blind,
    }


def check_environment(site: Site, manifest: Manifest, host: Host, *, sealed: bool) -> Json:
    """A reference should earn the top reward, and a blank answer less than that. `sealed` withholds all text."""
    _require_regradable(site, manifest, host)
    env, tasks = manifest.environment(site.root), list(sources.frozen_tasks(site, manifest))
    answered = [task for task in tasks if task.answer is not None]
    asked = [(task, Answer(text="")) for task in tasks] + [(task, Answer(text=task.answer or "")) for task in answered]
    rewards = grade_all(site, env, host, asked)
    references = dict(zip((task.id for task in answered), rewards[len(tasks) :], strict=True))
    earned = [reward for reward in references.values() if not isinstance(reward, Exception)]
    low, top = env.grader.info.range or (0, max(earned, default=1))
    problems = []
    for task, blank in zip(tasks, rewards, strict=False):
        reference = references.get(task.id)
        for what, reward in (("its reference", reference), ("a blank answer", blank)):
            if isinstance(reward, Exception):
                problems.append((task, f"grading {what} failed" + ("" if sealed else f": {explain(reward)}")))
        if isinstance(reference, float) and (reference <= low or (env.grader.info.range and reference < top)):
            problems.append((task, f"its own reference earns only {reference:g}"))
        if isinstance(blank, float) and blank > low and blank >= (reference if isinstance(reference, float) else top):
            problems.append((task, f"a blank answer earns {blank:g}"))
    return {
        "name": manifest.name,
        "version": manifest.version,
        "tasks": len(tasks),
        "references": len(answered),
        "ok": not problems,
        "problems": [{"id": task.id, "problem": problem} for task, problem in problems],
    }
