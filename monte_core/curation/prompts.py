"""The prompts that a teacher is asked: those of a file or a source, less any exam's."""

import json
from collections.abc import Iterator
from pathlib import Path

import attrs

from monte_core.api import Refusal, Rows, Task, user_path
from monte_core.api._grading import accepted_answers
from monte_core.catalog import sources
from monte_core.catalog.fitting import guess_columns
from monte_core.context import Context
from monte_core.curation.exam_prompts import ExamPrompts
from monte_core.curation.marker import Marker
from monte_core.evidence.records import hash_bytes
from monte_core.tables.rows import SUFFIXES, as_tasks, read_rows
from monte_core.tables.workbooks import announce_if_large


@attrs.frozen(kw_only=True)
class PromptSet:
    origin: str
    """A file's name without its folder, or `name@N`."""
    tasks: list[Task]
    numbers: dict[str, int]
    """Each task's row, by its id."""
    left_out: dict[str, int]

    @property
    def total(self) -> int:
        return len(self.numbers)

    def keeping(self, tasks: list[Task], reason: str) -> "PromptSet":
        """Leave out all the other tasks, for this reason."""
        return attrs.evolve(self, tasks=tasks, left_out={**self.left_out, reason: len(self.tasks) - len(tasks)})

    def once_each(self) -> "PromptSet":
        """Of the tasks that ask the same, keep the first with a reference, or else the first."""
        distinct: dict[str, Task] = {}
        for task in self.tasks:
            first = distinct.setdefault(key := question_key(task), task)
            distinct[key] = task if first.answer is None and task.answer is not None else first
        return self.keeping(list(distinct.values()), "repeated")


def question_key(task: Task) -> str:
    """Hash all that a model is shown of a task."""
    return hash_bytes(json.dumps([task.messages, task.tools], sort_keys=True).encode())


def read_prompts(context: Context, given: str, rows: Rows, marker: Marker | None) -> PromptSet:
    origin, path = _locate(context, given)
    numbered = list(_numbered_tasks(path, rows, marker))
    exams = ExamPrompts(context, needs_vault=True)
    free = [task for _, task in numbered if not exams.are_in(task.as_row())]
    if not free:
        fix = "give other prompts; if these are for training, add them with env add --training and not --eval"
        raise Refusal("E_REFUSAL", f"every prompt of {origin} is in an exam", fix)
    numbers = {task.id: number for number, task in numbered}
    prompts = PromptSet(origin=origin, tasks=free, numbers=numbers, left_out={"in_exams": len(numbered) - len(free)})
    if marker:
        _require_gradable(prompts, marker)
    return prompts


def _locate(context: Context, given: str) -> tuple[str, Path]:
    path = user_path(given)
    if path.is_file() or path.suffix.lower() in SUFFIXES:
        announce_if_large(path, context.console.say)
        return path.name, path
    manifest = sources.intact(context, sources.resolve(context, given), "E_REFUSAL")
    if manifest.kind == "eval":
        cause = f"{manifest.ref} is an exam, whose prompts are never trained on"
        raise Refusal("E_REFUSAL", cause, "give --from a file, a dataset or a training environment")
    return str(manifest.ref), sources.rows_path(context, manifest)


def _numbered_tasks(path: Path, rows: Rows, marker: Marker | None) -> Iterator[tuple[int, Task]]:
    read = list(read_rows(path, guess_columns(path, rows)))
    tasks = as_tasks(iter(read), rows, needs_answer=False, compares=marker.compares if marker else None, repeats=True)
    return zip((row.number for row in read), tasks, strict=True)


def _require_gradable(prompts: PromptSet, marker: Marker) -> None:
    """Refuse, before any reply is paid for, references on which the grader would fail."""
    rows = {answer: prompts.numbers[task.id] for task in reversed(prompts.tasks) for answer in accepted_answers(task)}
    if marker.env.grader.info.needs_answer and not rows:
        cause = f"{marker.title} needs references, and {prompts.origin} has none"
        raise Refusal("E_REFUSAL", cause, "name their column with --answer-column, or drop --keep-best")
    if bad := marker.fault_in(list(rows)):
        where = f"{prompts.origin}, row {rows[bad.answer]}" if bad.answer in rows else prompts.origin
        raise Refusal("E_REFUSAL", f"{where}: for {marker.title}, {bad.cause}", "correct it, or remove the row")
