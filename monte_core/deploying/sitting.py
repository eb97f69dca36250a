"""Scoring one side on an exam. As in an eval, a failure never becomes a reward."""

import contextlib

import attrs

from monte_core import views
from monte_core.api import Environment, Json, Refusal, Task
from monte_core.api._stalls import StallTimeout
from monte_core.deploying.sides import Side
from monte_core.evaluation.rollouts import GaveUp, Limits, RolloutSet
from monte_core.evidence.label_metrics import Metric
from monte_core.evidence.statistics import Scores
from monte_core.hosting.concurrency import run_async
from monte_core.hosting.grading import describe, open_environment
from monte_core.hosting.host import RunHost
from monte_core.hosting.log import explain
from monte_core.ledger.run_folder import RunFolder
from monte_core.results.result_files import is_unfinished, read_lines, slot_of, task_scores


@attrs.frozen(kw_only=True)
class Paper:
    """An exam, and how it is asked."""

    env: Environment
    tasks: list[Task]
    sampling: Json
    repeats: int
    seed: int
    metric: Metric | None

    @property
    def rules(self) -> Json:
        """The arguments that the statistics take."""
        return {"repeats": self.repeats, "declared": self.env.grader.info.range, "metric": self.metric}


@attrs.frozen
class Answers:
    lines: dict[tuple[str, int], Json]
    scores: Scores

    @property
    def unfinished(self) -> int:
        return sum(map(is_unfinished, self.lines.values()))

    def first(self, task: str) -> views.GradedAnswer:
        score = self.scores[task]
        return {"reward": score.reward, "truncated": score.truncated, "text": self.lines[task, 0]["text"]}

    def changed_from(self, other: "Answers") -> int:
        """Count the tasks that got another answer."""
        said = ((slot[0], line, other.lines[slot]) for slot, line in self.lines.items())
        return len({task for task, *both in said if _said(both[0]) != _said(both[1])})


def _said(line: Json) -> object:
    # A server makes up a new id for each call.
    return line["text"].strip(), [call.get("function") for call in line.get("tool_calls", ())]


def sit(side: Side, paper: Paper, host: RunHost, concurrency: int | None = None) -> Answers:
    context, folder = host.context, RunFolder(host.scratch())
    info, at_once = describe(context, paper.env, host), side.concurrency(concurrency)
    if info.needs_tools and not side.info.tools:
        raise Refusal(
            "E_REFUSAL", f"{paper.env.name} uses tools, and the stack as set up has none", "see monte plugins"
        )

    async def collect() -> None:
        async with (
            side.policy(paper.env.name, paper.sampling, host) as policy,
            open_environment(context, paper.env, host, policy) as environment,
        ):
            stall = StallTimeout.for_rollouts(info.turns, side.deadline(host), environment.deadline)
            limits = Limits(concurrency=at_once, stall=stall, seed=paper.seed, gives_up=True)
            with context.console.progress(side.name, rollouts.total, "tasks") as advance:
                await rollouts.collect(environment, policy, limits, lambda: advance(rollouts.done))

    rollouts = RolloutSet(folder, "answers.jsonl", paper.tasks, paper.repeats)
    with contextlib.closing(rollouts), contextlib.suppress(GaveUp):
        run_async(collect())
    if not rollouts.complete:
        (task, _), error = next(iter(rollouts.failures.items()))
        cause = f"{side.name} has no graded answer to {rollouts.total - rollouts.done:,} of {rollouts.total:,} tasks"
        raise Refusal(
            "E_SERVING", f"{cause}. First failure, on {task}: {explain(error)}", "correct it and run it again"
        )
    lines = {slot_of(line): line for line in read_lines(folder.path / rollouts.path)}
    return Answers(lines, task_scores(lines.values()))
