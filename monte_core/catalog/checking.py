"""`env check`: trying an environment's grader on its own references and on blank answers."""

from monte_core import views
from monte_core.api import Answer, Host, Refusal
from monte_core.catalog import sources
from monte_core.catalog.inventory import local_experiments
from monte_core.context import Context
from monte_core.hosting.grading import describe, grade_all
from monte_core.hosting.host import temporary_host
from monte_core.hosting.log import explain
from monte_core.ledger.manifests import Manifest


def require_regradable(context: Context, manifest: Manifest, host: Host) -> None:
    if not describe(context, manifest.environment(context.root), host).regradable:
        cause = f"{manifest.ref} cannot grade an answer without the model"
        raise Refusal("E_REFUSAL", cause, "try it with monte eval --smoke")


def check_environment(context: Context, name: str) -> views.EnvironmentCheck:
    """Check that each reference earns the top reward, and a blank answer less. A sealed exam's text is withheld."""
    ref = sources.resolve(context, name, ["environments"])
    sealed = any(exam.name == str(ref) for one in local_experiments(context) for exam in one.with_role("sealed"))
    manifest = sources.intact(context, ref, "E_REFUSAL")
    env, tasks = manifest.environment(context.root), list(sources.frozen_tasks(context, manifest))
    answered = [task for task in tasks if task.answer is not None]
    asked = [(task, Answer(text="")) for task in tasks] + [(task, Answer(text=task.answer or "")) for task in answered]
    with temporary_host(context) as host:
        require_regradable(context, manifest, host)
        rewards = grade_all(context, env, host, asked)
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
