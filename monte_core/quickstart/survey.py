"""One pass over a file, to learn what its answers are."""

from pathlib import Path

import attrs

from monte_core.api import Rows
from monte_core.quickstart.answers import Answers, Kind
from monte_core.quickstart.lists import Lists
from monte_core.tables import options
from monte_core.tables.reading import Reading
from monte_core.tables.references import calls_as_text
from monte_core.tables.rows import as_tasks, read_rows


@attrs.define
class Survey:
    tasks: int = 0
    instructed: bool = False
    """Some row has a system prompt."""
    closing_calls: int = 0
    answers: Answers = attrs.field(factory=Answers)
    lists: Lists = attrs.field(factory=Lists)
    reading: Reading = attrs.field(factory=Reading)

    @classmethod
    def of(cls, path: Path, rows: Rows) -> "Survey":
        survey = cls()
        source = survey.reading.watch(read_rows(path, rows))
        for task in as_tasks(source, rows, needs_answer=False, compares=None, repeats=True):
            survey.tasks += 1
            survey.instructed = survey.instructed or task.messages[0]["role"] in ("system", "developer")
            calls = task.fields.get("tool_calls") if survey.reading.calls else None
            survey.closing_calls += isinstance(calls, list)
            survey.answers.add(calls_as_text(calls) if isinstance(calls, list) else task.answer or "")
            survey.lists.add(task)
        return survey

    @property
    def has_options(self) -> bool:
        return options.LAYOUT in self.reading.layouts

    def kind(self, graders: dict[Kind, str]) -> tuple[Kind, str]:
        """Return the kind of the answers and the reason for it, or refuse if two of the `graders` could be meant."""
        if self.closing_calls or 2 * self.reading.calls > self.tasks:
            return "calls", "the rows call tools"
        if self.has_options:
            return "letters", "the questions have options"
        if self.lists.are_sets:
            return (
                "sets",
                f"the answers combine {len(self.lists.labels or ())} labels, which the base model is then told",
            )
        if self.reading.lists and not self.lists.are_values:
            whole = f"if a reply must give the whole list, choose --grader {graders['json']}"
            return "text", f"the lists look like accepted answers, of which any is right; {whole}"
        return self.answers.kind(graders)
