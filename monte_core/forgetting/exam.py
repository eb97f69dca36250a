"""Starting an experiment with the bundled exam, which is added as an ordinary environment."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import attrs

from monte_core.api import Choice, Host, InitRequest, Refusal, Rows
from monte_core.catalog import sources
from monte_core.catalog.freezing import add_environment
from monte_core.catalog.inventory import delete_versions
from monte_core.catalog.measurement import Created, GeneralExam, check_new_name, create_experiment
from monte_core.context import Context
from monte_core.evidence.records import GENERAL
from monte_core.hosting.host import temporary_host
from monte_core.ledger.manifests import Ref, local_refs
from monte_core.tables.rows import read_tasks
from monte_core.vault.sources import stored_refs
from monte_core.vault.tombstones import is_deleted

_QUESTIONS = Path(__file__).with_name("questions.csv")
_SAMPLING = {"max_tokens": 12}
# Neither is named `general`, which stays free for the user. A guard needs every question to pass a small margin,
# while a report has only to show a clear fall, and must be quick.
_WHOLE, _SAMPLE = ("general-facts", None), ("general-sample", 64)


def start_experiment(context: Context, request: InitRequest) -> Created:
    """Create an experiment, with the bundled exam if the request asks for it, by its flag or as a guard."""
    guarding = GENERAL in request.guards and not any(ref.shelf == "environments" for ref in _versions(context, GENERAL))
    if not guarding and not request.general:
        return create_experiment(context, request)
    check_new_name(context, request.name)
    guards = dict(request.guards)
    margin = guards.pop(GENERAL) if guarding else None
    with temporary_host(context) as host, _environment(context, host, *(_WHOLE if guarding else _SAMPLE)) as ref:
        general = GeneralExam(ref=ref, sampling=_SAMPLING, margin=margin)
        return create_experiment(context, attrs.evolve(request, guards=guards), general)


@contextlib.contextmanager
def _environment(context: Context, host: Host, stem: str, tasks: int | None) -> Iterator[Ref]:
    """Yield the version that holds the bundled exam. One that had to be added is taken back after a failure."""
    grader = context.registry.for_purpose("grader", "phrases")
    header, *rows = _QUESTIONS.read_bytes().splitlines(keepends=True)
    (file := host.scratch() / _QUESTIONS.name).write_bytes(b"".join([header, *rows[:tasks]]))
    questions = list(read_tasks(file, Rows(), needs_answer=True))
    for name in itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2))):
        if not (versions := _versions(context, name)):
            break
        for ref in versions:
            manifest = sources.intact(context, ref, "E_REFUSAL")
            graded_alike = manifest.kind == "eval" and manifest.grader and manifest.grader.name == grader
            if graded_alike and list(sources.frozen_tasks(context, manifest)) == questions:
                yield ref
                return
    ref = add_environment(context, name, str(file), kind="eval", grader=Choice(name=grader), rows=Rows()).ref
    try:
        yield ref
    except BaseException:
        with contextlib.suppress(Refusal):
            delete_versions(context, ref.shelf, str(ref), yes=True, veto=lambda *_: None)
        raise


def _versions(context: Context, name: str) -> list[Ref]:
    here = (ref for ref in local_refs(context.root) if ref.name == name)
    return sorted(ref for ref in {*stored_refs(context.vault, name), *here} if not is_deleted(context.root, ref))
