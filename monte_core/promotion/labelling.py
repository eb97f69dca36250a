"""Who labelled the rows that a promoted model was trained on."""

from collections.abc import Iterator

from monte_core.api import Json
from monte_core.catalog.inventory import find_manifest
from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.provenance import PROVENANCE, provenance_in_words
from monte_core.evidence.records import UNKNOWN
from monte_core.promotion.markdown import text

_LEARNS_ANSWERS = ("sft", "dpo", UNKNOWN)


def gather_provenance(context: Context, history: History, checkpoint: str) -> Json:
    """Return what the evidence adds: the provenance of each generated dataset, and None for one that is gone."""
    plans = (one.plan for one in reversed(list(history.lineage(checkpoint))))
    used = {one.name: one for plan in plans if plan.algorithm in _LEARNS_ANSWERS for one in plan.sources}
    found: Json = {}
    for name, source in used.items():
        if name != UNKNOWN:
            manifest = find_manifest(context, name)
            if not manifest or manifest.fingerprint != source.fingerprint:
                found[name] = None
            elif PROVENANCE in manifest.details:
                found[name] = manifest.details[PROVENANCE]
    return {PROVENANCE: found} if found else {}


def labelling(evidence: Json) -> Iterator[str]:
    """Write a paragraph of the card for each dataset that a model labelled, or of which that is not known."""
    for name, made in evidence.get(PROVENANCE, {}).items():
        if made is None:
            yield f"{text(name)} could no longer be read at promotion, so whether a model labelled it is not known."
            continue
        (_, labelled), *rest = provenance_in_words(made).items()
        details = " ".join(f"{title.capitalize()}: {text(words)}." for title, words in rest)
        yield f"**The rows of {text(name)} are {text(labelled)}.** {details}"
