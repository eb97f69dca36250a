"""What adding a file says of it: how it was read, and what the user may not have meant."""

from collections.abc import Iterator

from monte_core import views
from monte_core.api import GraderPin, Task
from monte_core.api._grading import accepted_answers
from monte_core.catalog import sources
from monte_core.catalog.fitting import what_it_compares
from monte_core.catalog.inventory import added_view, local_experiments
from monte_core.context import Context
from monte_core.evidence.records import Usage
from monte_core.ledger.encoding import read_record
from monte_core.ledger.manifests import Manifest
from monte_core.tables.chats import is_context
from monte_core.tables.layouts import INPUTS
from monte_core.tables.options import LISTS
from monte_core.tables.prompts import text_key, user_texts
from monte_core.tables.reading import Reading
from monte_core.tables.references import are_sets, said


def announce_source(context: Context, manifest: Manifest, reading: Reading, *, sealed: bool = False) -> views.Source:
    """Describe a version that was just added. `sealed` says that it is about to be a sealed exam."""
    view = added_view(context, manifest)
    if reading.layouts:
        task = next(sources.frozen_tasks(context, manifest))
        first = None if sealed or _is_sealed(context, task) else _first_row(task)
        view["reading"] = {"layout": reading.layout, "first": first, "other_columns": list(reading.unseen)}
    return view


def announce_with_doubts(context: Context, manifest: Manifest, reading: Reading) -> views.Source:
    for doubt in doubts(context, manifest.grader, manifest.kind, reading):
        context.console.warn(doubt)
    return announce_source(context, manifest, reading)


def doubts(context: Context, grader: GraderPin | None, kind: str, reading: Reading) -> Iterator[str]:
    """Warn of what was read in a way that is legal, but seldom meant."""
    for name in (name for name in (*INPUTS, *LISTS) if name in reading.unseen):
        yield f"the model never sees the column {name!r}; to add it to the prompt, give --input-column {name}"
    if not grader:
        if reading.lists and kind == "sft":
            yield (
                f"the answer is a list in {reading.lists:,} of the rows, and the model will learn to write the whole "
                "list; if it lists accepted answers, add the file with --first-answer"
            )
        return
    if reading.calls and what_it_compares(context, grader.name, grader.info) not in (None, "calls"):
        yield f"{reading.calls:,} of the rows call a tool, and only text is graded; to grade calls, use --grader tool"
    if grader.name in context.registry.with_purpose("grader", "labels"):
        if reading.lists:
            yield "any one label of a list counts as right; if a reply must name them all, use --grader labels"
        elif are_sets(grader.options.get("labels", ())):
            yield "the answers look like sets of labels, and each combination counts as one label; use --grader labels"


def _is_sealed(context: Context, task: Task) -> bool:
    keys = set(map(text_key, user_texts(task.messages)))
    files = (context.ledger.usage_file(experiment.id) for experiment in local_experiments(context))
    return any(not keys.isdisjoint(read_record(file, Usage).sealed.split()) for file in files if file.exists())


def _first_row(task: Task) -> views.FirstRow:
    turns: list[views.Turn] = [
        {"role": turn["role"], "text": said(turn), "context_only": is_context(turn)} for turn in task.messages
    ]
    references = accepted_answers(task)
    if turns[-1]["role"] == "assistant":
        references = [turns.pop()["text"]]
    first: views.FirstRow = {
        "turns": turns,
        "tools": [tool["function"]["name"] for tool in task.tools or ()],
        "references": references,
    }
    if not references and all(isinstance(task.fields.get(side), str) for side in ("chosen", "rejected")):
        first["chosen"], first["rejected"] = task.fields["chosen"], task.fields["rejected"]
    return first
