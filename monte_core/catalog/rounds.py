"""Gathering the prompts that earlier rounds used, from an experiment's records or from a promoted base model."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from monte_core.api import Json, Refusal
from monte_core.catalog import sources
from monte_core.catalog.models import small_files
from monte_core.catalog.seen import PROMPTS, Seen, Use, read_seen
from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import UNKNOWN, Experiment, ModelPin, TrainPlan, bare_name
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.manifests import Manifest, local_refs, read_manifest
from monte_core.tables.prompts import text_key, user_texts
from monte_core.vault.earlier import ensure_earlier
from monte_core.vault.sources import stored_refs
from monte_core.vault.sync import sync_experiment
from monte_core.vault.tombstones import is_deleted
from monte_core.vault.weights import fetching

EVIDENCE = "monte-evidence.json"
_MOST_EVIDENCE_BYTES = 2**28


class _Source(NamedTuple):
    name: str
    fingerprint: str


class _Origin(NamedTuple):
    """What a promoted folder's evidence says of where it came from."""

    experiment: str
    experiment_id: str
    checkpoint: str
    prompts_hash: str | None


def _sources_of(plan: TrainPlan) -> list[_Source]:
    """List the sources that a chunk trained on. An import that named none has the name `unknown`."""
    return [_Source(plan.source, plan.source_fingerprint)]


def seen_before(context: Context, name: str, model: ModelPin, after: str | None) -> Seen:
    """Gather what the new experiment `name` inherits, from its base model and from the round that it comes `after`."""
    seen, origin = _of_model(context, name, model)
    if after is None:
        return seen
    with fetching(f"the experiment {after}"):
        sync_experiment(context.vault, after)
    # A folder holds its whole round, even where the experiment or a source has since been deleted.
    if origin and origin.prompts_hash and origin.experiment == after:
        if not context.ledger.has(after) or context.ledger.experiment(after).id == origin.experiment_id:
            return seen
    seen.merge(seen_through(context, context.ledger.history(after)), at_most=Use.TRAINING)
    return seen


def inherited(context: Context, experiment: Experiment) -> Seen:
    """Return what was seen before an experiment, as its init found it."""
    if experiment.earlier:
        return read_seen(ensure_earlier(context.vault, experiment) / PROMPTS, "monte fsck")
    # Only an older monte starts from a promoted folder and keeps nothing of it.
    return Seen(gaps={(experiment.name, "older")} if EVIDENCE in experiment.model.files else set())


def seen_through(context: Context, history: History, checkpoint: str | None = None) -> Seen:
    """Gather what an experiment and its earlier rounds used. What `checkpoint` was trained on counts as learnt."""
    experiment = history.experiment
    seen = inherited(context, experiment)
    asked = set()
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


def _keys(messages: list[Json]) -> list[str]:
    return list(map(text_key, user_texts(messages)))


def _training_sources(context: Context, history: History, checkpoint: str | None) -> dict[_Source, Use]:
    def of(plans: Iterable[object]) -> Iterator[_Source]:
        return (source for plan in plans if isinstance(plan, TrainPlan) for source in _sources_of(plan))

    fits = (rival.fit for rival in history.experiment.rivals if rival.fit)
    offered = [*of(run.plan for run in history.runs), *(_Source(fit.source, fit.source_fingerprint) for fit in fits)]
    learnt = of(one.plan for one in history.lineage(checkpoint))
    uses = dict.fromkeys([*offered, *_split_for(context, history.experiment)], Use.TRAINING)
    return uses | dict.fromkeys(learnt, Use.LEARNT)


def _split_for(context: Context, experiment: Experiment) -> list[_Source]:
    """Find the training rows that `quickstart` added, which no record names until something learns from them."""
    name, refs = f"{experiment.name}-train", local_refs(context.root)
    if bare_name(experiment.dev.name) != f"{experiment.name}-dev":
        return []
    with contextlib.suppress(Refusal):
        refs += stored_refs(context.vault, name)
    for ref in reversed(sources.matching(name, refs)):
        with contextlib.suppress(Refusal):
            if not is_deleted(context.root, ref):
                manifest = sources.installed(context, ref, "E_PREFLIGHT")
                if manifest.created <= experiment.created:
                    return [_Source(str(ref), manifest.fingerprint)]
    return []


def _find(context: Context, source: _Source) -> Manifest | None:
    """Return a source's manifest, or that of the same rows under another name, unless they are gone."""
    try:
        manifest = sources.intact(context, sources.resolve(context, source.name), "E_PREFLIGHT")
        if manifest.fingerprint == source.fingerprint:
            return manifest
    except Refusal as refusal:
        if refusal.code != "E_NOT_FOUND":
            raise
    for ref in local_refs(context.root):
        with contextlib.suppress(Refusal):
            if (manifest := read_manifest(context.root, ref)).fingerprint == source.fingerprint:
                return sources.require_intact(context, manifest, "E_PREFLIGHT")
    return None


def _of_model(context: Context, name: str, model: ModelPin) -> tuple[Seen, _Origin | None]:
    """Read what a base model carries. One that monte did not promote has seen nothing that monte knows of."""
    try:
        folder = small_files(context, model)
    except Refusal:
        return Seen(gaps={(name, "unread")}), None
    if folder is None or not any((folder / file).exists() for file in (EVIDENCE, PROMPTS)):
        return Seen(), None
    origin, path, fix = _origin(folder / EVIDENCE), folder / PROMPTS, "fetch the folder again, or promote it again"
    if origin and origin.prompts_hash:
        if not path.is_file():
            raise Refusal("E_VERIFICATION", f"{model.label} lacks the {PROMPTS} that its evidence names", fix)
        seen = read_seen(path, fix)
        if hash_file(path).hash != origin.prompts_hash:
            raise Refusal("E_VERIFICATION", f"{path} has changed since the model was promoted", fix)
        return seen, origin
    if origin and context.ledger.has(origin.experiment):
        history = context.ledger.history(origin.experiment)
        if history.experiment.id == origin.experiment_id and origin.checkpoint in history.checkpoints:
            return seen_through(context, history, origin.checkpoint), origin
    # A file that no evidence pins may be an ancestor's, which a trainer copied: true, but not the whole.
    seen = read_seen(path, fix) if path.is_file() else Seen()
    seen.gaps.add((name, "older"))
    return seen, origin


def _origin(path: Path) -> _Origin | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if path.is_file() and path.stat().st_size <= _MOST_EVIDENCE_BYTES:
            evidence = json.loads(path.read_bytes())
            named = (evidence["experiment"], evidence["measurement"]["id"], evidence["checkpoint"])
            pinned = str(evidence["prompts"]["files"][PROMPTS]["hash"]) if "prompts" in evidence else None
            return _Origin(str(named[0]), str(named[1]), str(named[2]), pinned)
    return None
