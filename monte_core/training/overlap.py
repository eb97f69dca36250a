"""Finding the rows of a training source that repeat an exam, and putting that into words."""

from collections.abc import Iterable

import attrs

from monte_core.api import Json
from monte_core.catalog import sources
from monte_core.catalog.overlap import Overlap, find_overlap
from monte_core.evidence.records import Experiment, hash_json
from monte_core.ledger.manifests import Manifest
from monte_core.results.open_experiment import OpenExperiment


def source_overlap(opened: OpenExperiment, manifest: Manifest) -> Overlap:
    context, exams = opened.context, opened.exams

    def derive() -> Json:
        tasks = {name: sources.frozen_tasks(context, exam) for name, exam in exams.items()}
        return attrs.asdict(find_overlap(sources.frozen_rows(context, manifest), tasks, opened.experiment.dev.name))

    key = hash_json([manifest.fingerprint, [[name, exam.fingerprint] for name, exam in exams.items()]])
    return Overlap(**context.ledger.index.cached(f"overlap:{key}", derive))


def describe_overlap(rows_by_exam: dict[str, list[int]]) -> str:
    def listed(rows: Iterable[int], count: int) -> str:
        return ", ".join(map(str, rows)) + (", ..." if count > 10 else "")

    return "; ".join(
        f"{len(rows)} with {exam}, at {'rows' if len(rows) > 1 else 'row'} {listed(rows[:10], len(rows))}"
        for exam, rows in sorted(rows_by_exam.items())
    )


def overlap_warnings(overlap: Overlap, experiment: Experiment) -> list[str]:
    warnings = [f"near duplicates of exam prompts: {describe_overlap(overlap.near)}"] if overlap.near else []
    if overlap.other_system:
        warnings.append(f"the source's system prompt differs from that of {experiment.dev.name}")
    return warnings
