"""Collecting a teacher's replies and their grades. Each is kept as it arrives, so none is paid for twice."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import attrs

from monte_core import views
from monte_core.api import Answer, Json, Refusal, Task
from monte_core.curation.marker import Marker
from monte_core.curation.prompts import PromptSet, question_key
from monte_core.curation.teachers import Teacher
from monte_core.deploying.attempts import attempt_each
from monte_core.evaluation.rollouts import rollout_seed
from monte_core.evidence.records import hash_bytes, hash_json
from monte_core.hosting.concurrency import repeating, run_async
from monte_core.hosting.grading import open_environment
from monte_core.hosting.host import RunHost
from monte_core.hosting.log import redact
from monte_core.ledger.encoding import stored_form
from monte_core.results.result_files import Journal, answer_line, answer_of, is_unfinished, surviving_lines
from monte_core.tables.cells import BadRow, clean_cell
from monte_core.tables.chats import read_messages

_TOKENS_EVERY_SECONDS = 30


@attrs.frozen
class Reply:
    answer: Answer
    reward: float | None


class Replies:
    """The replies that one dataset needs. A journal knows each by all that decides it, and not by its row."""

    def __init__(
        self, path: Path, prompts: PromptSet, teacher: Teacher, samples: int, seed: int, host: RunHost
    ) -> None:
        self._path, self._prompts, self._teacher, self._seed, self._host = path, prompts, teacher, seed, host
        cohort = teacher.stack.cohort if teacher.stack else None
        setup = hash_json(stored_form([teacher.identity, cohort, teacher.sampling, seed]))
        self._sent_key = f"sent-{setup[7:39]}"
        self._slots = {
            hash_json([setup, question_key(task), sample])[7:39]: (task, sample)
            for task in prompts.tasks
            for sample in range(samples)
        }
        self._lines = {line["id"]: line for line in surviving_lines(path)}
        self._waiting = [key for key in self._slots if key not in self._lines]
        self.total, self.reused = len(self._slots), len(self._slots) - len(self._waiting)

    @property
    def tokens(self) -> views.Tokens | None:
        """Add up what the replies so far took, or None unless the teacher reported it for each."""
        lines = [self._lines[key] for key in self._slots if key in self._lines]
        if not lines or not all("prompt_tokens" in line for line in lines):
            return None
        prompt, completion = (sum(line[f"{kind}_tokens"] for line in lines) for kind in ("prompt", "completion"))
        return {"prompt": prompt, "completion": completion}

    @property
    def sent(self) -> Json | None:
        """Return what an endpoint was last sent, which may have been in an earlier try."""
        sent: Json | None = self._lines.get(self._sent_key, {}).get("sent")
        return sent

    def ask(self, concurrency: int | None) -> None:
        """Get each reply that the journal lacks, or refuse."""
        if self._waiting:
            with contextlib.closing(Journal(self._path)) as journal, self._saying_tokens():
                failures = run_async(self._ask(self._teacher.side.concurrency(concurrency), journal))
            self._require_none(failures, self._waiting, "the teacher gave no reply")

    def graded(self, marker: Marker | None) -> dict[str, list[Reply]]:
        """Return each task's usable replies by its id, with a reward where the grader can give one."""
        usable = {key: task for key, (task, _) in self._slots.items() if _is_usable(self._lines[key])}
        grades = {key: _grade_key(marker, task, self._lines[key]) for key, task in usable.items()}
        # Equal replies to one prompt share a grade.
        waiting = {grade: key for key, grade in grades.items() if grade and grade not in self._lines}
        if marker and waiting:
            with contextlib.closing(Journal(self._path)) as journal:
                failures = run_async(self._grade(marker, waiting, journal))
            by_reply = {waiting[grade]: error for grade, error in failures.items()}
            self._require_none(by_reply, list(waiting), f"{marker.title} gave no grade")
        replies: dict[str, list[Reply]] = {task.id: [] for task in self._prompts.tasks}
        for key, task in usable.items():
            reward = self._lines[grade]["reward"] if (grade := grades[key]) else None
            replies[task.id].append(Reply(answer_of(self._lines[key]), reward))
        return replies

    async def _ask(self, concurrency: int, journal: Journal) -> dict[str, str]:
        teacher, total = self._teacher, self.total

        async def answer(key: str) -> None:
            task, sample = self._slots[key]
            seed = rollout_seed(self._seed, (question_key(task), sample))
            with policy.meters.running(seed) as meter:
                reply = await policy.answer(task, seed)
            self._keep(journal, answer_line((key, sample), reply) | meter.as_fields(concurrency))

        async with teacher.side.policy(teacher.exam, teacher.sampling, self._host, metered=True) as policy:
            if teacher.side.sent:
                self._keep(journal, {"id": self._sent_key, "repeat": 0, "text": "", "sent": teacher.side.sent})
            with self._host.context.console.progress("teacher", total, "replies") as advance:
                return await attempt_each(self._waiting, answer, concurrency, lambda left: advance(total - left))

    async def _grade(self, marker: Marker, waiting: dict[str, str], journal: Journal) -> dict[str, str]:
        context, total = self._host.context, len(waiting)

        async def grade(key: str) -> None:
            graded = await environment.grade(self._slots[waiting[key]][0], answer_of(self._lines[waiting[key]]))
            self._keep(journal, {"id": key, "repeat": 0, "text": "", "reward": graded.reward})

        async with open_environment(context, marker.env, self._host) as environment:
            with context.console.progress("grading", total, "replies") as advance:
                return await attempt_each(waiting, grade, 16, lambda left: advance(total - left))

    def _keep(self, journal: Journal, line: Json) -> None:
        journal.add(line)
        self._lines[line["id"]] = line

    def _require_none(self, failures: dict[str, str], wanted: list[str], what: str) -> None:
        """Refuse after any failure, since a dataset without those rows would quietly be another dataset."""
        if failures:
            row, error = min((self._prompts.numbers[self._slots[key][0].id], why) for key, why in failures.items())
            missing = sum(key not in self._lines for key in wanted)
            cause = f"{what} for {missing:,} of {len(wanted):,} samples. Row {row} of {self._prompts.origin}: {error}"
            fix = "correct it, or remove the row, and run it again; the other replies are kept"
            raise Refusal("E_SERVING", redact(cause), fix)

    @contextlib.contextmanager
    def _saying_tokens(self) -> Iterator[None]:
        said = self.tokens

        def say() -> None:
            nonlocal said
            if (tokens := self.tokens) and tokens != said:
                self._host.say(f"tokens so far: {tokens['prompt']:,} in, {tokens['completion']:,} out")
                said = tokens

        try:
            with repeating(say, _TOKENS_EVERY_SECONDS):
                yield
        finally:
            if not all(key in self._lines for key in self._waiting):
                say()


def _is_usable(line: Json) -> bool:
    """Say whether a reply is finished, and is what `dataset add` would take from a file."""
    turn = {"role": "assistant", "content": line["text"], "tool_calls": line.get("tool_calls")}
    try:
        read_messages(clean_cell([turn]), "reply")
    except BadRow:
        return False
    return not is_unfinished(line)


def _grade_key(marker: Marker | None, task: Task, line: Json) -> str | None:
    if not marker or (task.answer is None and marker.env.grader.info.needs_answer):
        return None
    graded = json.dumps([marker.fingerprint, task.as_row(), line["text"], line.get("tool_calls")], sort_keys=True)
    return hash_bytes(graded.encode())[7:39]
