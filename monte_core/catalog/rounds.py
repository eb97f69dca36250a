"""Gathering the prompts that earlier rounds used, from an experiment's records or from a promoted base model."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from monte_core.api import Json, Refusal
from monte_core.catalog import sources
from monte_core.catalog.models import is_listed_without, small_files
from monte_core.catalog.origin import EVIDENCE, Origin, carried_prompts, read_origin
from monte_core.catalog.seen import PROMPTS, Seen, Use, read_seen
from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import UNKNOWN, Experiment, ModelPin, Plan, TrainPlan, bare_name
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.manifests import Manifest, local_refs
from monte_core.tables.prompts import text_key, user_texts
from monte_core.vault.earlier import ensure_earlier
from monte_core.vault.sources import stored_refs
from monte_core.vault.sync import sync_experiment
from monte_core.vault.tombstones import is_deleted
from monte_core.vault.weights import fetching


class _Source(NamedTuple):
    name: str
    fingerprint: str


def seen_before(context: Context, name: str, model: ModelPin, after: str | None) -> Seen:
    """Gather what the new experiment `name` inherits, from its base model and from the round that it comes `after`."""
    try:
        folder = small_files(context, model)
    except Refusal:
        origin, seen = None, Seen(gaps=set() if is_listed_without(model, EVIDENCE, PROMPTS) else {(name, "unread")})
    else:
        origin = read_origin(folder) if folder else None
        seen = _of_folder(context, name, folder, origin) if folder else Seen()
    if after is None:
        return seen
    history = _synced(context, after)
    # A folder holds its whole round, even where the experiment or a source has since been deleted.
    if not (origin and origin.prompts_hash and origin.experiment == after and (not history or origin.is_of(history))):
        seen.merge(seen_through(context, history or context.ledger.history(after)))
    return seen


def inherited(context: Context, experiment: Experiment) -> Seen:
    """Return what was seen before an experiment."""
    if experiment.earlier:
        return read_seen(ensure_earlier(context.vault, experiment) / PROMPTS, "monte fsck")
    if not (pinned := experiment.model.files.get(EVIDENCE)):
        return Seen()
    # An earlier release started it from a promoted folder and kept nothing of that, so the folder is read now.
    folder = small_files(context, experiment.model)
    if folder and (folder / EVIDENCE).is_file() and hash_file(folder / EVIDENCE) == pinned:
        return _of_folder(context, experiment.name, folder, read_origin(folder))
    return Seen(gaps={(experiment.name, "unread")})


def was_checked(context: Context, experiment: Experiment) -> bool:
    """Say whether init compared the sealed exams with all that earlier rounds were trained on."""
    return not inherited(context, experiment).gaps if experiment.earlier else EVIDENCE not in experiment.model.files


def seen_through(context: Context, history: History, checkpoint: str | None = None) -> Seen:
    """Gather what an experiment and its earlier rounds used. What `checkpoint` was trained on counts as learnt."""
    experiment = history.experiment
    seen, asked = inherited(context, experiment), set()
    for exam in (exam for exam in experiment.exams if not exam.general):
        for task in sources.exam_tasks(context, exam.name, "E_PREFLIGHT"):
            seen.add(keys := _keys(task.messages), Use.EXAM)
            asked.add(keys[-1])
    for source, use in _training_sources(context, history, checkpoint).items():
        if source == (UNKNOWN, ""):
            seen.gaps.add((experiment.name, "imported"))
        elif manifest := _find(context, source):
            for row in sources.frozen_rows(context, manifest):
                keys = _keys(row["messages"])
                # A row that repeats an exam is always dropped.
                seen.add(keys, use if asked.isdisjoint(keys) else Use.EXAM)
        else:
            seen.gaps.add((experiment.name, "gone"))
    return seen


def _of_folder(context: Context, name: str, folder: Path, origin: Origin | None) -> Seen:
    """Gather what the base model of `name` has seen. Of one that monte did not promote, nothing is known."""
    if origin and origin.prompts_hash:
        return carried_prompts(folder, origin.prompts_hash)
    if origin and (history := _synced(context, origin.experiment)) and origin.is_of(history):
        return seen_through(context, history, origin.checkpoint)
    # A file that no evidence pins may be an ancestor's, which a trainer copied: true, but not the whole.
    seen = carried_prompts(folder, None)
    if origin or seen.uses:
        seen.gaps.add((name, "older"))
    return seen


def _synced(context: Context, name: str) -> History | None:
    """Return an experiment's records, with what other machines have added, if this data root or the Vault has it."""
    with fetching(f"the experiment {name}"):
        sync_experiment(context.vault, name)
    return context.ledger.history(name) if context.ledger.has(name) else None


def _keys(messages: list[Json]) -> list[str]:
    return list(map(text_key, user_texts(messages)))


def _training_sources(context: Context, history: History, checkpoint: str | None) -> dict[_Source, Use]:
    def of(plans: Iterable[Plan]) -> Iterator[_Source]:
        for plan in plans:
            if isinstance(plan, TrainPlan):
                yield from (_Source(one.name, one.fingerprint) for one in plan.sources)

    fits = (rival.fit for rival in history.experiment.rivals if rival.fit)
    offered = [*of(run.plan for run in history.runs), *(_Source(fit.source, fit.source_fingerprint) for fit in fits)]
    uses = dict.fromkeys([*offered, *_split_for(context, history.experiment)], Use.TRAINING)
    return uses | dict.fromkeys(of(one.plan for one in history.lineage(checkpoint)), Use.LEARNT)


def _split_for(context: Context, experiment: Experiment) -> list[_Source]:
    """Find the training rows that `quickstart` added, which no record names if they were trained on elsewhere."""
    if bare_name(experiment.dev.name) != f"{experiment.name}-dev":
        return []
    name, refs = f"{experiment.name}-train", local_refs(context.root)
    try:
        refs += stored_refs(context.vault, name)
    except Refusal as refusal:
        # Only `promote` goes on without the Vault, and the plans name all that its model has learnt.
        if refusal.code != "E_STORAGE":
            raise
    kept = (ref for ref in reversed(sources.matching(name, refs)) if not is_deleted(context.root, ref))
    manifests = (sources.installed(context, ref, "E_PREFLIGHT") for ref in kept)
    found = next((one for one in manifests if one.created <= experiment.created), None)
    return [_Source(str(found.ref), found.fingerprint)] if found else []


def _find(context: Context, source: _Source) -> Manifest | None:
    """Return a source's manifest, or that of the same rows under another name, unless they are gone."""
    try:
        refs = [sources.resolve(context, source.name)]
    except Refusal as refusal:
        if refusal.code != "E_NOT_FOUND":
            raise
        refs = local_refs(context.root)
    manifests = (sources.installed(context, ref, "E_PREFLIGHT") for ref in refs)
    found = next((one for one in manifests if one.fingerprint == source.fingerprint), None)
    return found and sources.require_intact(context, found, "E_PREFLIGHT")
