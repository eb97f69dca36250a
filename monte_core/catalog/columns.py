"""What an exam's tasks hold beside their prompts: labels, and the columns that results are sliced by."""

from collections import Counter
from collections.abc import Iterable
from unicodedata import normalize

from monte_core.api import Answer, Environment, Refusal, Task, nearest
from monte_core.catalog import sources
from monte_core.context import Context
from monte_core.hosting.graders import has_details, reads_labels
from monte_core.hosting.grading import all_grades
from monte_core.hosting.host import temporary_host
from monte_core.tables.cells import as_text

_MOST_VALUES = 200


def count_labels(context: Context, env: Environment) -> dict[str, int]:
    """Count each label's tasks, as the grader reads them. It is empty unless the grader reports labels."""
    pin = env.grader
    if not reads_labels(context, pin) or not has_details(context, pin):
        return {}
    answers, samples = Counter[str | None](), {}
    for task in sources.tasks_of(env):
        answers[task.answer] += 1
        samples[task.answer] = task
    with temporary_host(context) as host:
        blanks = [(task, Answer(text="")) for task in samples.values()]
        grades = all_grades(context, env, host, blanks)
    listed = pin.name in context.registry.with_purpose("grader", "labels")
    counts = dict.fromkeys(pin.options.get("labels", ()) if listed else (), 0)
    for answer, grade in zip(samples, grades, strict=True):
        if isinstance(grade, Exception) or grade.label is None:
            return {}
        counts[grade.label] = counts.get(grade.label, 0) + answers[answer]
    return counts


def slice_tasks(tasks: Iterable[Task], column: str) -> dict[str, list[str]]:
    """Group the tasks' ids by their value in a column, ignoring case. It is empty if no task has the column."""
    groups: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for task in tasks:
        cell = _cells(task).get(column)
        value = "" if cell is None else " ".join(as_text(cell).split())
        groups.setdefault(spellings.setdefault(normalize("NFKC", value).casefold(), value), []).append(task.id)
        if len(groups) > _MOST_VALUES:
            cause = f"the column {column} has more than {_MOST_VALUES} different values"
            raise Refusal("E_REFUSAL", cause, "give --slice a column that many tasks share, such as a language")
    return {} if groups.keys() <= {""} else groups


def no_such_column(column: str, exam: str, tasks: Iterable[Task]) -> Refusal:
    known = {name for task in tasks for name, cell in _cells(task).items() if cell is not None}
    return Refusal("E_REFUSAL", f"--slice {column} is not a column of {exam}", nearest(column, known))


def _cells(task: Task) -> dict[str, object]:
    return {**task.fields, "answer": task.answer, "cluster": task.cluster}
