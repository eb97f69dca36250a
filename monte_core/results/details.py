"""What lies behind a score: a result's breakdown, its confusions, and its deltas by slice. It knows no blindness."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

import attrs

from monte_core import views
from monte_core.api import Answer, Json, Refusal
from monte_core.catalog import sources
from monte_core.catalog.columns import slice_tasks
from monte_core.context import Context
from monte_core.evidence.history import History, RunResult
from monte_core.evidence.records import Breakdown
from monte_core.evidence.statistics import paired, single
from monte_core.hosting.graders import has_details, pinned_grader
from monte_core.hosting.grading import all_grades
from monte_core.hosting.host import temporary_host
from monte_core.ledger.encoding import as_json, from_json
from monte_core.ledger.manifests import Manifest, Ref
from monte_core.results.reader import ResultReader
from monte_core.results.result_files import answer_of, grade_fields, read_lines
from monte_core.results.tally import Tally


class Details:
    def __init__(self, context: Context, history: History, reader: ResultReader) -> None:
        self._context, self._experiment, self._reader = context, history.experiment, reader
        self._manifests: dict[str, Manifest | None] = {}
        self._groups: dict[tuple[str, str], dict[str, list[str]]] = {}

    def breakdown(self, side: RunResult) -> Breakdown:
        """Return the recorded breakdown, or for an older record what its answers give, if they can be reached."""
        if not self._can_regrade(side):
            return side.result.breakdown or Breakdown()

        def derive() -> object:
            tally = Tally()
            for line in self.lines(side):
                tally.add(line)
            return as_json(tally.breakdown())

        key = f"breakdown:{side.result.file.hash}:{self._experiment.exam(side.result.exam).fingerprint}"
        return from_json(self._context.ledger.index.cached(key, derive), Breakdown)

    def lines(self, side: RunResult) -> Iterator[Json]:
        """Yield a result's lines. Those of an older record get their labels and fields from the frozen grader."""
        context, stored = self._context, read_lines(self._reader.require(side))
        if not self._can_regrade(side) or not (manifest := self._manifest(side.result.exam)):
            yield from stored
            return
        lines, tasks = list(stored), {task.id: task for task in sources.frozen_tasks(context, manifest)}
        answers = [(tasks[line["id"]], Answer(text="") if "failed" in line else answer_of(line)) for line in lines]
        with temporary_host(context) as host:
            grades = all_grades(context, manifest.environment(context.root), host, answers)
        for line, grade in zip(lines, grades, strict=True):
            yield line if isinstance(grade, Exception) else grade_fields(grade) | line

    def confusions(self, before: RunResult, after: RunResult) -> list[views.Confusion]:
        """List the ways in which `after` is wrong, the commonest first, each with its count in `before`."""
        was, now = (
            Counter(
                _confusion(line) for line in self.lines(side) if "label" in line and line["named"] != [line["label"]]
            )
            for side in (before, after)
        )
        ranked = sorted(now, key=lambda key: (-now[key], key[0], key[1], key[2] or ""))
        return [
            cast(
                views.Confusion,
                {"label": key[0], "kind": key[1], "named": key[2], "count": now[key], "baseline_count": was[key]},
            )
            for key in ranked
        ]

    def slices(self, before: RunResult, after: RunResult, columns: Sequence[str]) -> list[views.Slice]:
        """List the delta for each value of each column that the exam has, the largest groups first."""
        exam, reader = self._experiment.exam(after.result.exam), self._reader
        if (
            not columns
            or exam.general
            or not (reader.find(before) and reader.find(after) and self._manifest(exam.name))
        ):
            return []
        rules = reader.rules(exam.name)

        def derive() -> list[Json]:
            rows = []
            for column in columns:
                for value, ids in self._sliced(exam.name, column):
                    old, new = ({task: scores[task] for task in ids} for scores in map(reader.scores, (before, after)))
                    scores = {"score": single(new, **rules).value, "baseline_score": single(old, **rules).value}
                    delta = attrs.asdict(paired(old, new, **rules))
                    group = {"column": column, "value": value, "tasks": len(ids)}
                    rows.append({**group, **scores, "delta": delta, "exploratory": True})
            return rows

        key = f"slices:{before.result.file.hash}:{after.result.file.hash}:{exam.fingerprint}:{rules}:{list(columns)!r}"
        return cast(list[views.Slice], self._context.ledger.index.cached(key, derive))

    def _sliced(self, exam: str, column: str) -> list[tuple[str, list[str]]]:
        if (exam, column) not in self._groups and (manifest := self._manifest(exam)):
            self._groups[exam, column] = slice_tasks(sources.frozen_tasks(self._context, manifest), column)
        return sorted(self._groups[exam, column].items(), key=lambda group: (-len(group[1]), group[0]))

    def _can_regrade(self, side: RunResult) -> bool:
        exam = self._experiment.exam(side.result.exam)
        if side.result.breakdown is not None or not has_details(self._context, exam.grader):
            return False
        return bool(self._reader.find(side) and self._manifest(exam.name) and self._has_grader(exam.name))

    def _has_grader(self, exam: str) -> bool:
        with contextlib.suppress(Refusal):
            return bool(pinned_grader(self._context, self._experiment.exam(exam).grader))
        self._reader.lacks_an_exam = True
        return False

    def _manifest(self, exam: str) -> Manifest | None:
        """Return an exam's manifest if it is as frozen. Otherwise a view goes without, and a launch will say why."""
        if exam not in self._manifests:
            self._manifests[exam] = None
            with contextlib.suppress(Refusal):
                manifest = sources.intact(self._context, Ref.exam(exam), "E_REFUSAL")
                if manifest.fingerprint == self._experiment.exam(exam).fingerprint:
                    self._manifests[exam] = manifest
            self._reader.lacks_an_exam |= self._manifests[exam] is None
        return self._manifests[exam]


def _confusion(line: Json) -> tuple[str, str, str | None]:
    if len(named := line["named"]) == 1:
        return line["label"], "other_label", named[0]
    return line["label"], "several_labels" if named else "no_label", None
