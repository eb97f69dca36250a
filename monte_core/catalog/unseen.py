"""Checking a new experiment's exams against what earlier rounds have seen. Only counts are given, never a prompt.

A sealed prompt that the base model was trained on, in any of its rounds, is refused. Any other that an earlier round
has seen is refused with `--after`, and warned of without. A visible exam or a guard that the base was trained on gets a
warning. `monte import` refuses a promoted folder that was trained on any exam's prompt.

In these cases some prompts are unknown. `init` warns, in every later round too, and those rounds' model cards say that
the sealed exam may hold training data.

- The folder is from a release without prompt hashes: use its experiment's data root or Vault, whose records then stand
  in; or promote it again.
- A round imported a model without `--trained-on`: name the data when you import.
- A round's source was deleted before a promoted folder or a next round had its hashes: keep the source until then.
- A base model on the hub could not be read at `init`, and may be a promoted one: run `init` where the hub can be
  reached, with `HF_TOKEN` for a gated model.
"""

from collections.abc import Iterator
from pathlib import Path

from monte_core.api import Refusal, Task
from monte_core.catalog import sources
from monte_core.catalog.origin import EVIDENCE, carried_prompts, read_origin
from monte_core.catalog.seen import PROMPTS, Seen, Use
from monte_core.context import Context
from monte_core.evidence.records import Exam, Experiment
from monte_core.tables.containment import inner_keys
from monte_core.tables.prompts import prompt_key


def require_unseen(context: Context, draft: Experiment, seen: Seen, after: str | None) -> None:
    """Refuse a sealed exam that the base model was trained on, or with `after` one that any round has seen."""
    fix = f"seal only new rows, as monte quickstart FILE --after {after or 'EXP'} does"
    for exam in draft.with_role("sealed") if seen.uses else ():
        keys = [prompt_key(task.messages) for task in _tasks(context, exam)]
        if learnt := seen.count(keys, Use.LEARNT):
            cause = f"the base model {draft.model.label} was trained on {_share(learnt, exam)}, which is sealed"
            raise Refusal("E_REFUSAL", cause, fix)
        if after is not None and (old := seen.count(keys, Use.EXAM)):
            cause = f"{after} or a round before it has seen {_share(old, exam)}, which is sealed"
            raise Refusal("E_REFUSAL", cause, fix)


def require_unlearnt(context: Context, experiment: Experiment, folder: Path, name: str) -> None:
    """Refuse to import a model whose own prompt hashes say that it was trained on one of the exams."""
    origin = read_origin(folder)
    seen = carried_prompts(folder, origin.prompts_hash if origin else None)
    for exam in (exam for exam in experiment.exams if seen.uses and not exam.general):
        if learnt := seen.count((prompt_key(task.messages) for task in _tasks(context, exam)), Use.LEARNT):
            cause = f"{name} was trained on {_share(learnt, exam)}, so a gain could be memory"
            raise Refusal("E_REFUSAL", cause, "use exams that it has not seen")


def about_earlier_rounds(context: Context, experiment: Experiment, seen: Seen) -> Iterator[str]:
    """Warn of the overlap that `require_unseen` lets pass, and of what it could not check."""
    files = experiment.model.files
    if seen.gaps:
        yield f"the sealed exam may hold prompts that an earlier round was trained on: {seen.unknown}"
    if EVIDENCE in files and PROMPTS not in files and (experiment.name, "older") not in seen.gaps:
        yield f"{experiment.model.label} was promoted without prompt hashes; its experiment's records stand in"
    for exam in (exam for exam in experiment.exams if seen.uses and not exam.general):
        tasks = _tasks(context, exam)
        keys = [prompt_key(task.messages) for task in tasks]
        if exam.role != "sealed":
            if learnt := seen.count(keys, Use.LEARNT):
                yield f"the base model was trained on {_share(learnt, exam)}, so scores there may be memory"
        elif old := seen.count(keys, Use.EXAM):
            yield f"earlier rounds have seen {_share(old, exam)}, which is sealed; quickstart --after keeps them out"
        elif held := sum(bool(seen.count(inner_keys(task.messages), Use.TRAINING)) for task in tasks):
            yield f"an earlier round's training prompt stands inside other text in {_share(held, exam)}"


def _tasks(context: Context, exam: Exam) -> list[Task]:
    return list(sources.exam_tasks(context, exam.name, "E_REFUSAL"))


def _share(count: int, exam: Exam) -> str:
    return f"{count:,} of the {exam.tasks:,} prompts of {exam.name}"
