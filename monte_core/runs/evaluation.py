"""Executing an eval plan: serve each model once, collect every exam, and refuse anything incomplete."""

import contextlib
import itertools
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import attrs

from monte_core.api import Chat, Json, Refusal, openai_chat
from monte_core.catalog.models import model_folder
from monte_core.catalog.sources import frozen_tasks
from monte_core.evidence.history import Scored
from monte_core.evidence.records import BASE, RIVAL, TARGET, EvalPlan, ModelPin, PlannedExam, Result, Rival, Ticket
from monte_core.evidence.sampling import for_hosted
from monte_core.ledger.records import now
from monte_core.runs.eval_plan import EvalLaunch
from monte_core.runs.grading import OpenEnvironment, each, explain, opened, run_async
from monte_core.runs.host import RunHost
from monte_core.runs.pairing import Pairing
from monte_core.runs.patience import Patience
from monte_core.runs.policy import FrozenPolicy, dependable
from monte_core.runs.rollouts import RESULTS, UNGRADED, Collection, GaveUp, Pace
from monte_core.runs.sheets import read_lines, sheet_name, summarise, surviving_lines
from monte_core.vault.claims import write_ticket
from monte_core.vault.weights import ensure_checkpoint

_RESTARTS = 8


@attrs.frozen(kw_only=True)
class _Sheet:
    exam: PlannedExam
    subject: str
    collection: Collection

    @property
    def title(self) -> str:
        return self.exam.name if self.subject == TARGET else f"{self.exam.name} ({self.subject.replace(':', ' ')})"

    @property
    def regrades(self) -> bool:
        """Its answers are the baseline's, to be graded beside the checkpoint's."""
        return self.subject != TARGET and self.exam.baseline is not None


class Evaluation:
    def __init__(self, launch: EvalLaunch, folder: Path, host: RunHost) -> None:
        self._plan, self._history, self._setup = launch.plan, launch.history, launch.setup
        self._experiment = launch.history.experiment
        self._site, self._host, self._folder = host.site, host, folder
        self._pairing = Pairing(host.site, launch.history)
        self._rivals = {RIVAL + rival.name: rival for rival in self._experiment.rivals}
        self._deadline = host.site.settings.request_timeout or launch.setup.info.deadline
        self._needs_ticket = bool(launch.plan.claim and launch.plan.claim.attempt > len(launch.history.tickets))
        self._sheets: list[_Sheet] = []
        self._full_seconds = 0.0

    def run(self) -> Json:
        """The fields of the run's outcome."""
        began = time.monotonic()
        with contextlib.ExitStack() as files:
            for exam in self._plan.exams:
                self._open_sheets(exam, files)
            if reused := sum(sheet.collection.answered for sheet in self._sheets if not sheet.regrades):
                self._host.say(f"reusing {reused} rollouts of an interrupted run")
            try:
                run_async(self._collect_all())
            except GaveUp:
                pass
            except Refusal as refusal:
                if refusal.code != "E_SERVING" or not self._has_rollouts or self._needs_ticket:
                    raise
                self._require_complete(refusal.cause)
            self._require_complete()
        results = tuple(map(self._result, self._sheets))
        shutil.rmtree(self._folder / UNGRADED)
        estimate = time.monotonic() - began + self._full_seconds if self._plan.smoke else None
        return {"results": results, "reused": reused, "estimated_seconds": estimate}

    def _open_sheets(self, exam: PlannedExam, files: contextlib.ExitStack) -> None:
        tasks = list(itertools.islice(frozen_tasks(self._site, self._setup.manifests[exam.name]), exam.tasks))
        for subject in exam.subjects:
            name = sheet_name(self._experiment, exam.name, subject)
            collection = files.enter_context(
                contextlib.closing(Collection(self._folder, name, tasks, self._plan.repeats))
            )
            self._sheets.append(sheet := _Sheet(exam=exam, subject=subject, collection=collection))
            interrupted = list(self._interrupted(exam.name))
            for part, folder in itertools.product((RESULTS, UNGRADED), interrupted):
                collection.adopt(surviving_lines(folder / part / name))
            if sheet.regrades:
                baseline = self._history.by_id[exam.baseline or ""]
                if result := baseline.result(exam.name, TARGET if subject == BASE else subject):
                    collection.adopt(read_lines(self._pairing.require(Scored(baseline, result))), regrade=True)

    def _interrupted(self, exam: str) -> Iterator[Path]:
        """The runs that this one takes up: same weights, cohort and exam, and none has succeeded since."""
        for run in reversed(() if self._plan.smoke else self._history.runs):
            plan = run.plan
            if not isinstance(plan, EvalPlan) or plan.smoke or exam not in (one.name for one in plan.exams):
                continue
            if (plan.weights, plan.cohort) == (self._plan.weights, self._plan.cohort):
                if run.status == "succeeded":
                    return
                if run.status != "running":
                    yield self._site.ledger.run_folder(run)

    async def _collect_all(self) -> None:
        by_model: dict[str, list[_Sheet]] = {}
        for sheet in self._sheets:
            if not sheet.regrades and sheet.collection.done < sheet.collection.total:
                by_model.setdefault(self._served_as(sheet.subject), []).append(sheet)
        for subject, sheets in by_model.items():
            # A task that kills the server can only be counted as wrong by starting the server again.
            restarts = _RESTARTS if self._plan.failures_as_wrong and subject == TARGET else 0
            while death := await self._serve_and_collect(subject, sheets):
                if (restarts := restarts - 1) < 0:
                    raise death
                self._host.warn(f"starting the server again: {death.cause}")
        self._take_ticket()
        for sheet in self._sheets:
            if sheet.regrades and sheet.collection.done < sheet.collection.total and not sheet.collection.failures:
                async with contextlib.AsyncExitStack() as exits:
                    await self._collect(sheet, *await self._open(sheet, None, exits))

    async def _serve_and_collect(self, subject: str, sheets: list[_Sheet]) -> Refusal | None:
        """A server that dies in mid-exam is returned, not raised."""
        async with contextlib.AsyncExitStack() as exits:
            needed = any(sheet.collection.needs_model for sheet in sheets)
            chat = await exits.enter_async_context(self._serve(subject)) if needed else None
            # Everything that could fail to start does so before a ticket is spent.
            unfinished = [sheet for sheet in sheets if sheet.collection.done < sheet.collection.total]
            ready = [(sheet, *await self._open(sheet, chat, exits)) for sheet in unfinished]
            self._take_ticket()
            try:
                for sheet, environment, policy in sorted(ready, key=lambda one: one[0].exam.role == "sealed"):
                    await self._collect(sheet, environment, policy)
            except Refusal as refusal:
                if refusal.code != "E_SERVING":
                    raise
                return refusal
        return None

    def _served_as(self, subject: str) -> str:
        """A rival that is only a system prompt shares the base model's server."""
        rival = self._rivals.get(subject)
        if rival and not rival.model and not rival.url:
            return BASE if self._plan.checkpoint else TARGET
        return subject

    @contextlib.asynccontextmanager
    async def _serve(self, subject: str) -> AsyncIterator[Chat]:
        rival = self._rivals.get(subject)
        if rival and rival.url:
            async with _hosted(rival) as chat:
                yield dependable(chat, self._deadline)
            return
        if subject == TARGET and self._plan.checkpoint:
            checkpoint = self._history.checkpoints[self._plan.checkpoint]
            folder = ensure_checkpoint(self._site.vault, self._experiment, checkpoint, state=False)
        else:
            folder = self._model_folder(rival.model if rival and rival.model else self._experiment.model)
        async with self._setup.stack.serve(folder, self._host) as chat:
            yield dependable(chat, self._deadline)

    def _model_folder(self, model: ModelPin) -> Path:
        return self._host.scratch() if self._plan.mock else model_folder(self._site, self._experiment, model)

    async def _open(
        self, sheet: _Sheet, chat: Chat | None, exits: contextlib.AsyncExitStack
    ) -> tuple[OpenEnvironment, FrozenPolicy | None]:
        rival, policy = self._rivals.get(sheet.subject), None
        if chat:
            hosted = bool(rival and rival.url)
            mock, sampling = self._plan.mock and not hosted, sheet.exam.sampling
            sampling = for_hosted(sampling) if hosted else sampling
            policy = FrozenPolicy(chat, sampling, exits, system=rival.system if rival else None, mock=mock)
        env = self._setup.manifests[sheet.exam.name].environment(self._site.root)
        return await exits.enter_async_context(opened(self._site, env, self._host, policy)), policy

    def _take_ticket(self) -> None:
        plan = self._plan
        if self._needs_ticket and plan.claim and plan.checkpoint:
            ticket = Ticket(
                experiment_id=self._experiment.id,
                attempt=plan.claim.attempt,
                time=now(),
                machine=self._site.ledger.machine,
                run=self._folder.name,
                checkpoint=plan.checkpoint,
                weights=plan.weights,
                cohort=plan.cohort,
                serving=plan.serving,
                supporting_runs=tuple(run.id for run in self._history.runs if run.admissible),
            )
            write_ticket(self._site.vault, ticket, plan.experiment)
            self._needs_ticket = False
            self._host.say(f"ticket written: the claim of {plan.experiment} is spent on {plan.checkpoint}")

    async def _collect(self, first: _Sheet, environment: OpenEnvironment, policy: FrozenPolicy | None) -> None:
        """One sheet, interleaved with those that are graded together with it."""
        sealed, began = first.exam.role == "sealed", time.monotonic()
        sheets = [first, *(one for one in self._sheets if one.exam is first.exam and one.regrades and one is not first)]
        forgiving = self._plan.failures_as_wrong
        turns = self._setup.environments[first.exam.name].turns
        pace = Pace(
            concurrency=self._plan.concurrency,
            patience=Patience(3 * turns * self._deadline + min(environment.deadline, 60)),
            seed=self._plan.seed,
            gives_up=not forgiving,
        )
        with (
            self._host.log.sealed() if sealed else contextlib.nullcontext(),
            self._site.console.progress(first.title, first.collection.total, "tasks") as advance,
        ):

            async def collect(sheet: _Sheet) -> None:
                await sheet.collection.collect(environment, policy, pace, lambda: advance(first.collection.done))

            advance(first.collection.done)
            try:
                await each(sheets, collect, len(sheets))
            except Refusal as refusal:
                if sealed:
                    cause = f"the model server or the grader gave out during {first.title}, which is sealed"
                    raise Refusal(refusal.code, cause, "try it on a visible exam with --smoke to see why") from None
                raise
        if not self._has_rollouts:
            raise GaveUp
        if forgiving and first.subject == TARGET and first.collection.done and first.collection.failures:
            first.collection.count_failures_as(self._lowest_reward(first), sealed=sealed)
            self._host.warn(f"{len(first.collection.failures)} failed rollouts on {first.title} count as wrong")
        self._host.log.write(f"{first.title}: {first.collection.done} of {first.collection.total} rollouts\n")
        remaining = self._experiment.exam(first.exam.name).tasks - first.exam.tasks
        if first.exam is self._plan.exams[0] and self._plan.checkpoint is None:
            remaining += sum(exam.tasks for exam in self._history.unscored(self._plan.cohort) if exam.role == "sealed")
        self._full_seconds += (time.monotonic() - began) / first.exam.tasks * remaining

    def _lowest_reward(self, sheet: _Sheet) -> float:
        """Without a declared range, nothing that either side earned is lower."""
        if declared := self._experiment.exam(sheet.exam.name).grader.info.range:
            return declared[0]
        baseline = self._history.first(self._plan.cohort, None, sheet.exam.name)
        path = self._pairing.find(baseline) if baseline else None
        return min([sheet.collection.lowest, *(line["reward"] for line in (read_lines(path) if path else ()))])

    @property
    def _has_rollouts(self) -> bool:
        return any(sheet.collection.answered for sheet in self._sheets if not sheet.regrades)

    def _require_complete(self, why: str | None = None) -> None:
        short = [sheet for sheet in self._sheets if sheet.collection.done < sheet.collection.total]
        if not short:
            return
        failed = next((sheet for sheet in short if sheet.collection.failures), None)
        if failed and not why:
            error = next(iter(failed.collection.failures.values()))
            withheld = failed.exam.role == "sealed" and not isinstance(error, TimeoutError)
            why = f"{type(error).__name__}, in words withheld on a sealed exam" if withheld else explain(error)
        if not self._has_rollouts:
            raise Refusal("E_SERVING", f"no rollout succeeded: {why}", "correct the cause and launch again")
        named = "; ".join(map(_name_missing, short))
        fix = "launch again, which reuses the rest" + (
            ", or add --failures-as-wrong" if self._plan.checkpoint and not self._plan.failures_as_wrong else ""
        )
        raise Refusal("E_VERIFICATION", f"rollouts are missing: {named}. First failure: {why}", fix)

    def _result(self, sheet: _Sheet) -> Result:
        exam = self._experiment.exam(sheet.exam.name)
        result = summarise(self._folder, sheet.collection.path, exam, sheet.subject, self._plan.repeats)
        if result.tasks != sheet.exam.tasks:
            raise Refusal(
                "E_VERIFICATION", f"{result.path} holds {result.tasks} of {sheet.exam.tasks} tasks", "launch again"
            )
        baseline = self._history.first(self._plan.cohort, None, exam.name)
        if self._plan.checkpoint and sheet.subject == TARGET and baseline and baseline.result.answers == result.answers:
            self._host.warn(
                f"every answer on {exam.name} is identical to the baseline's: is the checkpoint being served?"
            )
        return result


def _hosted(rival: Rival) -> contextlib.AbstractAsyncContextManager[Chat]:
    return openai_chat(rival.url or "", rival.hosted_model or "", key_env=rival.key_env)


def _name_missing(sheet: _Sheet) -> str:
    collection = sheet.collection
    tasks = list(dict.fromkeys(task for task, _ in itertools.chain(collection.failures, collection.missing())))
    listed = ", ".join(tasks[:10]) + (f" and {len(tasks) - 10} more" if len(tasks) > 10 else "")
    return f"{len(tasks)} of {sheet.exam.tasks} tasks on {sheet.title} ({listed})"
