"""`dataset check`: what would spoil training on a dataset, found before it is paid for."""

from collections.abc import Callable

from monte_core import views
from monte_core.api import Refusal
from monte_core.catalog import sources
from monte_core.catalog.inventory import local_experiments
from monte_core.catalog.models import pin_model, small_files, tokenizer_folder
from monte_core.context import Context
from monte_core.curation import findings
from monte_core.curation.exam_prompts import ExamPrompts
from monte_core.curation.examples import Example
from monte_core.curation.lengths import USUAL_LIMIT, Ruler
from monte_core.curation.marker import Marker
from monte_core.curation.marking import Marks, mark
from monte_core.evidence.records import bare_name
from monte_core.hosting.host import RunHost
from monte_core.results.open_experiment import OpenExperiment


def check_dataset(
    name: str,
    open_experiment: Callable[[str], OpenExperiment],
    host: RunHost,
    *,
    experiment: str | None,
    exam: str | None,
    model: str | None,
    max_length: int | None,
    yes: bool,
) -> views.DatasetCheck:
    """Check a dataset's rows. The grader and the tokenizer are an experiment's, unless `exam` and `model` are given."""
    context = host.context
    if max_length is not None and max_length < 1:
        raise Refusal("E_REFUSAL", f"--max-length cannot be {max_length}", "give a number of tokens, from 1")
    manifest = sources.intact(context, sources.resolve(context, name, ["datasets"]), "E_REFUSAL")
    experiment = experiment or (None if exam or model else _likely_experiment(context, manifest.name))
    opened = open_experiment(experiment) if experiment else None
    marker = Marker.named(exam, host) if exam else _dev_marker(opened, host)
    folder = tokenizer_folder(context, opened.experiment, host) if opened and not model else None
    ruler = Ruler.of(small_files(context, pin_model(context, model)) if model else folder, max_length or USUAL_LIMIT)

    exams, rows = ExamPrompts(context, needs_vault=False), enumerate(sources.frozen_rows(context, manifest), 1)
    examples = [Example.of(number, row, manifest.kind, in_exam=exams.are_in(row)) for number, row in rows]
    marker = None if manifest.kind == "prompts" else marker
    marks = mark(examples, marker, host, yes=yes) if marker else Marks()
    dev_labels = opened.experiment.dev.label_tasks if opened and not exam and marker else {}
    groups, tested = findings.same_prompts(examples), [label for label, tasks in dev_labels.items() if tasks]
    purposes = context.registry.declared("grader", marker.env.grader.name).purposes if marker else ()
    found: views.Findings = {
        "conflicts": list(findings.conflicts(groups, marks.labels)),
        "duplicates": list(findings.duplicates(groups)),
        "rare_labels": list(
            findings.rare_labels(examples, findings.labels_taught(examples, marks.labels, purposes), tested)
        ),
        "too_long": list(findings.too_long(examples, ruler)),
        "wrong": list(findings.marked(examples, marks.wrong)),
        "ungradable": list(findings.marked(examples, marks.ungradable)),
    }
    return {
        "name": manifest.name,
        "version": manifest.version,
        "kind": manifest.kind,
        "rows": manifest.rows,
        "ok": not any(found.values()),
        "findings": found,
        "experiment": experiment,
        "exam": marker.env.name if marker else None,
        "grader": marker.env.grader.name if marker else None,
        "graded": marks.graded,
        "without_reference": marks.without_reference,
        "max_length": ruler.limit,
        "lengths": "counted" if ruler.tokens else "estimated",
    }


def _likely_experiment(context: Context, dataset: str) -> str | None:
    """Name the one experiment that `quickstart` or `--fair` ties to a dataset, or else the only one here."""
    every = local_experiments(context)
    tied = [
        one
        for one in every
        if dataset in (f"{one.name}-train", *(bare_name(rival.fit.source) for rival in one.fair_rivals if rival.fit))
    ]
    return candidates[0].name if len(candidates := tied or every) == 1 else None


def _dev_marker(opened: OpenExperiment | None, host: RunHost) -> Marker | None:
    if not opened:
        return None
    manifest = opened.exams[opened.experiment.dev.name]
    try:
        return Marker.of(manifest, host)
    except Refusal as refusal:
        host.warn(f"no answer is graded: {refusal.cause}")
        return None
