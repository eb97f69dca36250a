"""The ordinary steps that `quickstart` takes, each noted as the command that would take it."""

import contextlib
import shlex
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from monte_core import views
from monte_core.api import Choice, GraderPin, InitRequest, Json, Refusal, Rows, user_path
from monte_core.catalog.added import announce_source, doubts
from monte_core.catalog.fitting import pin_for_file, what_it_compares
from monte_core.catalog.freezing import add_environment, check_name, import_dataset
from monte_core.catalog.inspection import inspect_model
from monte_core.catalog.inventory import delete_versions
from monte_core.catalog.measurement import check_new_name, check_serving, metric_named
from monte_core.catalog.models import pin_model
from monte_core.catalog.rounds import seen_before
from monte_core.catalog.sealed import record_visible_use
from monte_core.catalog.templates import read_template_file
from monte_core.context import Context
from monte_core.envelopes.stored import refuse_deleting
from monte_core.evidence import sampling
from monte_core.evidence.records import Experiment
from monte_core.forgetting.exam import start_experiment
from monte_core.ledger.manifests import Ref
from monte_core.ledger.packing import SUFFIX, pack
from monte_core.quickstart.answers import Answers
from monte_core.quickstart.choices import settle
from monte_core.quickstart.commands import command, init_flags
from monte_core.quickstart.grown import match_rows
from monte_core.quickstart.survey import Survey
from monte_core.registry.settings import refuse_credentials
from monte_core.results.first_loop import first_loop
from monte_core.results.summaries import announce_experiment
from monte_core.tables.references import Compares
from monte_core.tables.rows import read_examples, read_tasks
from monte_core.tables.split import split_file
from monte_core.tables.workbooks import announce_if_large

_IMBALANCED = 3


def quickstart(
    context: Context,
    file: str,
    request: InitRequest,
    *,
    dev: int | None,
    test: int | None,
    grader: Choice,
    rows: Rows,
    auto: bool,
) -> views.Quickstart:
    """Split the file, add its three parts, and init. A failure leaves none of them."""
    name, after, path = request.name, request.after, user_path(file)
    mock = _check_request(context, request)
    template = read_template_file(request.chat_template) if request.chat_template else None
    model = pin_model(context, request.model, mock=mock)
    thinks = inspect_model(context, model, request.serving.name, template).thinks
    seen = None if after is None else seen_before(context, name, model, after)
    announce_if_large(path, context.console.say)
    settled = settle(context, path, rows, grader, request.measure, thinks=thinks, auto=auto)
    rows, grader, total = settled.rows, settled.grader, settled.survey.tasks
    request = attrs.evolve(request, measure=settled.measure)
    pin = pin_for_file(context, grader, path, rows)
    purposes = context.registry.declared("grader", pin.name).purposes
    compares = what_it_compares(context, pin.name, pin.info)
    rows = _as_compared(rows, compares, settled.survey)
    if {"labels", "sets"} & set(purposes) and not settled.survey.instructed:
        rows = _with_labels(rows, pin.options["labels"], several="sets" in purposes)
    # A fault must be reported at its row in the user's file, not in a split.
    if pin.info.needs_answer and (settled.survey.answers.rows < total or settled.survey.closing_calls):
        deque(read_tasks(path, rows, needs_answer=True, compares=compares, repeats=True), maxlen=0)
    kind, examples = read_examples(path, rows)
    deque(examples, maxlen=0)
    grown = None if seen is None else match_rows(context, path, rows, seen, reveal=request.reveal_sealed)

    folder = context.root / "splits" / name
    dev, test = dev or min(200, max(1, total * 15 // 100)), test or min(400, max(1, total // 4))
    stratify, seed = "answer" if "classes" in purposes else None, request.measure.seed
    steps: list[views.QuickstartStep] = []
    cautions: list[str] = []

    def note(result: views.Split | views.Source | views.NewExperiment, *words: str, **flags: Any) -> None:
        steps.append({"command": command(*words, **flags), "result": result})

    with contextlib.ExitStack() as undo:
        shutil.rmtree(folder, ignore_errors=True)
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        old = grown.old if grown else None
        parts = split_file(
            path,
            folder,
            dev=dev,
            test=test,
            stratify=stratify,
            seed=seed or 0,
            rows=rows,
            old=old,
            warn=cautions.append,
        )
        row_flags = {flag.replace("_columns", "_column"): value for flag, value in attrs.asdict(rows).items()}
        if rows.system:
            (folder / "system.txt").write_text(row_flags.pop("system"), encoding="utf-8")
            row_flags["system_file"] = folder / "system.txt"
        note(parts, "dataset", "split", file, dev=dev, test=test, out=folder, stratify=stratify, seed=seed, **row_flags)
        if old:
            # `dataset split` knows no rounds, and would give other parts.
            steps[-1]["command"] = f"# split after {after}: {total - len(old.seen):,} of the {total:,} rows are new"

        flags: Json
        for part in ("dev", "test", "train"):
            source, part_name = parts[part]["path"], f"{name}-{part}"
            if part == "train" and kind != "prompts":
                added = import_dataset(context, part_name, source, Rows())
                words, flags = ("dataset", "add"), {"from_file": source, "as_": part_name}
            else:
                fitted = _as_fitted(context, grader, pin, Path(source))
                role: Literal["eval", "training"] = "training" if part == "train" else "eval"
                added = add_environment(context, part_name, source, kind=role, grader=fitted, rows=Rows())
                words = ("env", "add")
                flags = {role: source, "as_": part_name, "grader": fitted.name, "grader_set": fitted.options}
            undo.callback(_take_back, context, added.ref)
            # The parts are plain rows, so the layout to report is that of the user's file.
            note(announce_source(context, added, settled.survey.reading, sealed=part == "test"), *words, **flags)
            if part == "dev":
                cautions += doubts(context, added.grader, added.kind, settled.survey.reading)

        created, warnings = start_experiment(context, request)
        if grown:
            cautions += grown.warnings
            if grown.revealed:
                record_visible_use(context, grown.revealed)
        cautions += _imbalance(created, request, settled.survey.answers)
        experiment = announce_experiment(context, created, warnings + cautions)
        note(experiment, "experiment", "init", name, **init_flags(request))
        undo.pop_all()
    for written, adding in zip((parts["dev"], parts["test"], parts["train"]), steps[1:4], strict=True):
        if pack(Path(plain := written["path"])):
            written["path"] += SUFFIX
            adding["command"] = adding["command"].replace(shlex.quote(plain), shlex.quote(written["path"]))

    following = first_loop(context.ledger, created)
    return {**experiment, "experiment": name, "choices": settled.choices, "steps": steps, "next": following}


def _check_request(context: Context, request: InitRequest) -> bool:
    """Refuse a bad request before any file is read, and return whether the experiment is a mock one."""
    check_name(request.name)
    check_name(f"{request.name}-train")
    refuse_credentials(request)
    sampling.asked(request.measure)
    metric_named(request.metric)
    serving = check_serving(context, request.serving)
    check_new_name(context, request.name)
    return context.registry.is_mock("serving", serving.name if serving else None)


def _imbalance(experiment: Experiment, request: InitRequest, answers: Answers) -> Iterator[str]:
    """Suggest a metric where accuracy would hide the rare labels."""
    counts = answers.counts.values() if answers.counts and experiment.dev.label_tasks else [0]
    if not request.metric and max(counts) > _IMBALANCED * min(counts):
        yield (
            f"the labels are imbalanced, with {min(counts):,} to {max(counts):,} rows each, so accuracy can hide a "
            "model that fails the rare ones; to decide on every label alike, start again with --metric macro_f1"
        )


def _as_compared(rows: Rows, compares: Compares, survey: Survey) -> Rows:
    """Set the flags by which the training rows teach a reply that the grader takes."""
    if compares in ("text", "letters") and survey.reading.lists:
        rows = attrs.evolve(rows, first_answer=True)
    if compares == "letters" and survey.has_options and survey.answers.longest > 1 and not rows.choices_from:
        rows = attrs.evolve(rows, choices_from="text")
    return rows


def _with_labels(rows: Rows, labels: Sequence[str], *, several: bool) -> Rows:
    listed = ("\n" if any("," in label for label in labels) else ", ").join(labels)
    which = "all of these labels that apply, separated by commas," if several else "one of these labels"
    return attrs.evolve(rows, system=f"Answer with {which} and nothing else:\n{listed}")


def _as_fitted(context: Context, grader: Choice, pin: GraderPin, part: Path) -> Choice:
    """Spell out the whole file's options only where this part alone would give others."""
    if pin_for_file(context, grader, part, Rows()) == pin:
        return grader
    return Choice(name=grader.name, options=pin.options)


def _take_back(context: Context, ref: Ref) -> None:
    with contextlib.suppress(Refusal):
        delete_versions(context, ref.shelf, str(ref), yes=True, veto=refuse_deleting)
