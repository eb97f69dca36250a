"""`compare`: two models on one exam, with no experiment, and whether the second meets a requirement."""

import re
from typing import cast

import attrs

from monte_core import views
from monte_core.api import Choice, GateNotMet, Measure, Refusal, Rows, format_limit, user_path
from monte_core.catalog import sources
from monte_core.catalog.columns import count_labels
from monte_core.catalog.freezing import freeze_file
from monte_core.catalog.measurement import checked_repeats, metric_for
from monte_core.catalog.models import small_files
from monte_core.catalog.rivals import read_system
from monte_core.catalog.sealed import record_visible_use, still_sealed
from monte_core.deploying.comment import comment
from monte_core.deploying.named import named_side, pin_named, title_of
from monte_core.deploying.sides import Side, Stack, chosen_stack
from monte_core.deploying.sitting import Answers, Paper, sit
from monte_core.evidence import sampling
from monte_core.evidence.conclusions import is_often_unfinished, unanswered_in_words
from monte_core.evidence.records import Rival
from monte_core.evidence.statistics import Delta, guard_verdict, paired, single
from monte_core.hosting.concurrency import run_async
from monte_core.hosting.host import RunHost
from monte_core.registry.settings import refuse_credentials
from monte_core.results.result_files import count_unanswered
from monte_core.results.summaries import delta_view
from monte_core.tables.prompts import SYSTEM_FILE, prompt_key, shared_system
from monte_core.tables.rows import SUFFIXES


@attrs.frozen(kw_only=True)
class CompareRequest:
    models: tuple[str, str]
    exam: str
    require: str | None
    grader: Choice
    rows: Rows
    measure: Measure
    serving: Choice
    metric: str | None
    concurrency: int | None
    markdown: str | None


def compare(request: CompareRequest, host: RunHost, *, yes: bool) -> views.Comparison:
    context = host.context
    refuse_credentials(request)
    margin = _margin(request.require)
    markdown = user_path(request.markdown).absolute() if request.markdown else None
    if markdown and (markdown.is_dir() or not markdown.parent.is_dir()):
        raise Refusal("E_REFUSAL", f"{markdown} cannot be written", "give --markdown a file in a folder that exists")
    paper = _paper(request, host)
    keys = {prompt_key(task.messages) for task in paper.tasks}
    for sealed in still_sealed(context):
        if shared := len(keys.intersection(sealed.keys)):
            raise sealed.refusal(f"{paper.env.name} has {shared:,} of the prompts", "use another exam")
    models = [pin_named(name, given, request.serving, host) for name, given in zip("AB", request.models, strict=True)]
    stack = chosen_stack(request.serving, host) if any(model.model for model in models) else None
    sides = [_side(model, stack, paper, host) for model in models]
    _show_plan(models, stack, paper, host)
    context.confirm("compare?", yes=yes)

    for hosted in filter(None, (side.hosted for side in sides)):
        run_async(hosted.probe(host))
    answers = [sit(side, paper, host, request.concurrency) for side in sides]
    record_visible_use(context, keys)
    comparison = _comparison(paper, stack, models, answers, host)
    for scored, side in zip((comparison["a"], comparison["b"]), sides, strict=True):
        if side.sent:
            scored["sent"] = cast(views.Sent, side.sent)
    unanswered = count_unanswered(answers[0].lines.values(), paper.env.grader.info.range)
    # As for a rival, an endpoint that mostly gave no answer has not been matched.
    unfair = f"of A, {unanswered_in_words(unanswered)}" if models[0].url and unanswered.is_most else None
    if request.require:
        found = _requirement(Delta(**comparison["delta"]), margin)
        comparison["requirement"] = {**found, "met": False, "verdict": unfair} if unfair else found
    if markdown:
        markdown.write_text(comment(comparison), encoding="utf-8")
    if (requirement := comparison["requirement"]) and not requirement["met"]:
        fix = "keep A" if comparison["delta"]["direction"] == "worse" else "keep A, or compare on more tasks"
        fix = "give A a higher max_tokens=, or name another endpoint" if unfair else fix
        raise GateNotMet(f"{request.require} is not met: {requirement['verdict']}", fix, dict(comparison))
    return comparison


def _margin(require: str | None) -> float | None:
    """Check `--require`, and return the margin of `not-worse`."""
    if require in (None, "better"):
        return None
    found = re.fullmatch(r"not-worse:((\d+\.?\d*|\.\d+)(e-?\d+)?)", require or "")
    if not found or not 1e-100 <= float(found[1]) <= 1e100:
        fix = "give better, or not-worse:MARGIN with a margin above 0, such as not-worse:0.02"
        raise Refusal("E_REFUSAL", f"--require cannot be {require!r:.60}", fix)
    return float(found[1])


def _requirement(delta: Delta, margin: float | None) -> views.Requirement:
    """Decide as a claim does, or with a margin as a guard does."""
    met, floor = (guard_verdict(delta, margin) == "pass", -margin) if margin else (delta.improved, 0)
    verdict = "there are too few tasks or clusters for an interval"
    if delta.low is not None:
        side = "above" if met else "not above"
        verdict = f"the interval of B over A begins at {format_limit(delta.low, floor)}, which is {side} {floor:g}"
    return {"rule": "not-worse" if margin else "better", "margin": margin, "met": met, "verdict": verdict}


def _paper(request: CompareRequest, host: RunHost) -> Paper:
    context, path, measure = host.context, user_path(request.exam), request.measure
    if path.is_file() or path.suffix.lower() in SUFFIXES:
        env = freeze_file(request.exam, request.grader, request.rows, host)
    elif (request.grader, request.rows) != (Choice(), Rows()):
        cause = f"{request.exam} is not a file, so it takes no grader or column flags"
        raise Refusal("E_REFUSAL", cause, "check the path, or drop them to use the environment's own")
    else:
        manifest = sources.intact(context, sources.resolve(context, request.exam, ["environments"]), "E_REFUSAL")
        env = manifest.environment(context.root)
    asked = sampling.asked(measure)
    if scope := next(filter(None, asked), None):
        raise Refusal("E_REFUSAL", f"--sampling names {scope}, and there is only one exam", "give it as K=V")
    return Paper(
        env=env,
        tasks=list(sources.tasks_of(env)),
        sampling=sampling.merge(sampling.DEFAULTS, asked[None]),
        repeats=checked_repeats(measure),
        seed=measure.seed or 0,
        metric=metric_for(request.metric, env.name, env.grader, count_labels(context, env) if request.metric else {}),
    )


def _side(rival: Rival, stack: Stack | None, paper: Paper, host: RunHost) -> Side:
    side = named_side(rival, stack, paper.env.name, paper.tasks[0], paper.sampling, host)
    folder = small_files(host.context, rival.model) if rival.model else None
    system = rival.system or shared_system(paper.tasks)
    if folder and (folder / SYSTEM_FILE).is_file() and read_system(folder / SYSTEM_FILE) != (system or "").strip():
        host.warn(f"{rival.name} is asked without the system prompt that it was promoted with, in {SYSTEM_FILE}")
    return side


def _show_plan(models: list[Rival], stack: Stack | None, paper: Paper, host: RunHost) -> None:
    served = f", {stack.in_words}" if stack else ""
    host.say(f"comparing on {paper.env.name} ({len(paper.tasks):,} tasks, graded by {paper.env.grader.name}){served}")
    for model in models:
        host.say(f"  {model.name}  {title_of(model)}")
    for url in sorted(set(filter(None, [*(model.url for model in models), paper.env.grader.info.destination]))):
        host.say(f"  tasks will leave this machine, for {url}")


def _comparison(
    paper: Paper, stack: Stack | None, models: list[Rival], answers: list[Answers], host: RunHost
) -> views.Comparison:
    scored: list[views.Scored] = []
    for model, own in zip(models, answers, strict=True):
        score, low, high = single(own.scores, **paper.rules)
        scored.append(
            {"model": title_of(model), "score": score, "low": low, "high": high, "unfinished": own.unfinished}
        )
        if is_often_unfinished(own.unfinished, len(own.lines)):
            counts = f"{own.unfinished:,} of the {len(own.lines):,} answers of {model.name}"
            kinds = "cut off, blank or filtered" if model.url else "cut off or blank"
            host.warn(f"{counts} are {kinds}, which may lower its score; check --max-tokens")
    before, after = answers
    flips: dict[bool, list[views.Flip]] = {True: [], False: []}
    for task in paper.tasks:
        was, now = before.first(task.id), after.first(task.id)
        if was["reward"] != now["reward"]:
            flip = views.Flip(
                exam=paper.env.name, id=task.id, prompt=task.prompt, label=task.answer, before=was, after=now
            )
            flips[now["reward"] > was["reward"]].append(flip)
    return {
        "exam": paper.env.name,
        "tasks": len(paper.tasks),
        "grader": paper.env.grader.name,
        "metric": paper.metric or "reward",
        "sampling": paper.sampling,
        "repeats": paper.repeats,
        "cohort": stack.cohort if stack else None,
        "mock": bool(stack and stack.info.mock),
        "a": scored[0],
        "b": scored[1],
        "delta": delta_view(paired(before.scores, after.scores, **paper.rules)),
        "changed": after.changed_from(before),
        "won": flips[True],
        "lost": flips[False],
        "requirement": None,
        "warnings": list(host.warnings),
    }
