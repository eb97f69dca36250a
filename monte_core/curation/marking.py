"""Grading the answers that a dataset teaches, as an exam's grader would grade a model that had learnt them."""

import copy
from collections.abc import Sequence

import attrs

from monte_core.api import Grade, Task
from monte_core.api._grading import accepted_answers
from monte_core.curation.examples import Example
from monte_core.curation.marker import Marker
from monte_core.hosting.grading import all_grades
from monte_core.hosting.host import RunHost
from monte_core.hosting.log import explain, redact
from monte_core.tables.cells import BadRow
from monte_core.tables.chats import without_weights
from monte_core.tables.references import read_answer, take_reference


@attrs.define
class Marks:
    """What the grader made of the rows, by their numbers."""

    graded: int = 0
    without_reference: int = 0
    """Of those, how many had no reference but their own answer."""
    wrong: dict[int, str] = attrs.field(factory=dict)
    ungradable: dict[int, str] = attrs.field(factory=dict)
    labels: dict[int, str] = attrs.field(factory=dict)


def mark(examples: Sequence[Example], marker: Marker, host: RunHost, *, yes: bool) -> Marks:
    context, pin, marks = host.context, marker.env.grader, Marks()
    labels = pin.options.get("labels", ()) if pin.name in context.registry.with_purpose("grader", "labels") else ()
    if url := pin.info.destination:
        # No exam's prompt is sent away, and no judge is paid to compare an answer with itself.
        examples = [one for one in examples if not one.in_exam and ("answer" in one.row or not pin.info.needs_answer)]
        if examples:
            host.say(f"{marker.title} is a model: {len(examples):,} rows will leave this machine, for {url}")
            context.confirm("grade them?", yes=yes)
    tasks: list[tuple[Example, Task]] = []
    for example in examples:
        try:
            tasks.append((example, _task(example, marker, labels)))
        except BadRow as bad:
            marks.ungradable[example.number] = bad.cause
    grades = all_grades(context, marker.env, host, [(task, example.answer) for example, task in tasks])
    for (example, task), grade in zip(tasks, grades, strict=True):
        if isinstance(grade, Exception):
            fault = marker.fault_in(accepted_answers(task))
            why = fault.cause if fault else redact(explain(grade))
            marks.ungradable[example.number] = why + "; the row has no separate reference" * (
                "answer" not in example.row
            )
        else:
            _note(marks, example, grade, marker, by_name=bool(labels) and "answer" not in example.row)
    return marks


def _task(example: Example, marker: Marker, labels: Sequence[str]) -> Task:
    """Make a task of a row. Without a reference, its own answer stands in, or for a grader of labels any label."""
    row = copy.deepcopy({**example.row, "messages": [*example.prompt, example.replies[0]]})
    if labels and "answer" not in row:
        row = {"id": row["id"], "messages": row["messages"], "answer": labels[0]}
    elif "answer" in row and marker.compares in ("text", "letters"):
        row["answer"] = read_answer(row["answer"], typed=False)
    take_reference(row, marker.compares)
    # That may go back to an earlier call of a tool, and the last turn is what is graded.
    if len(row["messages"]) < len(example.prompt) and "answer" not in example.row:
        row["answer"] = example.answer_text
    return Task.from_row({**row, "messages": without_weights(example.prompt)})


def _note(marks: Marks, example: Example, grade: Grade, marker: Marker, *, by_name: bool) -> None:
    """Note one grade. `by_name` says that the reference was any label, so the reply need only name exactly one."""
    marks.graded += 1
    marks.without_reference += "answer" not in example.row
    label = grade.label
    if by_name:
        label = grade.named[0] if len(grade.named) == 1 else None
    if label is not None:
        marks.labels[example.number] = label
    if label is None if by_name else not marker.is_right(grade.reward):
        against = f", against the reference {example.row['answer'][:80]!r}" if "answer" in example.row else ""
        note = f" ({grade.note})" if grade.note else ""
        marks.wrong[example.number] = f"it earns {0 if by_name else grade.reward:g}{note}{against}"
