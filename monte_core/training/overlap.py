"""Finding the rows of a training source that repeat an exam, and putting that into words.

A source row that repeats an exam's prompt refuses, with its position in the source counted from 1; `--drop-overlap`
leaves such rows out. A row with the same words as an exam's prompt, or a prompt of 8 to 64 words that differs in one,
gets a warning. Paraphrases are not detected.

A row that holds an exam's whole prompt inside other text, in any turn or field, gets a warning that names the exam, and
`--drop-overlap` leaves it out too. Case, spacing, punctuation and JSON's escapes are ignored. A prompt of 4 to 7 words
counts only where a line break, a colon, quotes or brackets set it apart, and a shorter one never. A stage keeps the
rows that it began with, and an agent's own rows are only reported.
"""

from collections.abc import Iterable

import attrs

from monte_core.api import AGENT_PREFIX, Json
from monte_core.catalog import sources
from monte_core.catalog.overlap import Overlap, find_overlap
from monte_core.evidence.records import Experiment, TrainedSource, hash_json
from monte_core.ledger.manifests import Manifest
from monte_core.results.open_experiment import OpenExperiment


def source_overlap(opened: OpenExperiment, manifest: Manifest) -> Overlap:
    context, exams = opened.context, opened.exams

    def derive() -> Json:
        tasks = {name: sources.frozen_tasks(context, exam) for name, exam in exams.items()}
        return attrs.asdict(find_overlap(sources.frozen_rows(context, manifest), tasks, opened.experiment.dev.name))

    key = hash_json([manifest.fingerprint, [[name, exam.fingerprint] for name, exam in exams.items()]])
    return Overlap(**context.ledger.index.cached(f"overlap:{key}", derive))


def rows_to_drop(overlap: Overlap, manifest: Manifest, continued: TrainedSource | None, *, asked: bool) -> set[int]:
    """Choose the rows to leave out: exact repeats, and if `asked` also those that hold a prompt inside other text."""
    if continued:
        # The order of the rows depends on which are there, so a stage keeps the choice that it began with.
        asked = continued.dropped_rows > len(overlap.exact)
    # One row can hold a thousand guesses, so an agent could learn sealed prompts from what is left.
    return overlap.exact | (overlap.containing if asked and not manifest.name.startswith(AGENT_PREFIX) else set())


def describe_overlap(rows_by_exam: dict[str, list[int]]) -> str:
    def listed(rows: Iterable[int], count: int) -> str:
        return ", ".join(map(str, rows)) + (", ..." if count > 10 else "")

    return "; ".join(
        f"{len(rows)} with {exam}, at {'rows' if len(rows) > 1 else 'row'} {listed(rows[:10], len(rows))}"
        for exam, rows in sorted(rows_by_exam.items())
    )


def contained_warnings(overlap: Overlap, dropped: set[int]) -> list[str]:
    # One for each exam, since an agent is not shown a warning that names a sealed one.
    return [
        f"rows hold whole exam prompts inside other text: {describe_overlap({exam: rows})}; a gain on it may be memory"
        for exam, rows in sorted(overlap.contained.items())
        if not dropped.issuperset(rows)
    ]


def overlap_warnings(
    overlap: Overlap, dropped: set[int], experiment: Experiment, *, can_drop: bool = True
) -> list[str]:
    remedy = " (--drop-overlap leaves them out)" if can_drop else ""
    warnings = [warning + remedy for warning in contained_warnings(overlap, dropped)]
    if overlap.near:
        warnings.append(f"near duplicates of exam prompts: {describe_overlap(overlap.near)}")
    if overlap.other_system:
        warnings.append(f"the source's system prompt differs from that of {experiment.dev.name}")
    return warnings
