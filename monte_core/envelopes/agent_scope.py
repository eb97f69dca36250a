"""Which experiments an agent may look at, and the record of what it was refused."""

from monte_core.api import Refusal
from monte_core.catalog.measurement import record_usage
from monte_core.context import Context
from monte_core.envelopes.stored import open_envelopes
from monte_core.evidence.records import Usage
from monte_core.ledger.encoding import read_record


def agent_scope(context: Context) -> dict[str, bool]:
    """Name the experiments that an agent may read, each with whether it has an open envelope.

    Those are the ones with an open envelope, or all when there is none, but never one that shows another's sealed
    prompts.
    """
    enveloped = open_envelopes(context)
    usages = {name: _usage(context, name) for name in list(enveloped) or context.ledger.names()}
    sealed = {key for usage in usages.values() for key in usage.sealed.split()}
    return {name: name in enveloped for name, usage in usages.items() if sealed.isdisjoint(usage.visible.split())}


def record_refusal(context: Context, experiment: str | None, action: str, refusal: Refusal) -> None:
    envelopes = open_envelopes(context)
    for envelope in [envelopes[experiment]] if experiment in envelopes else envelopes.values():
        envelope.note_refusal(action, refusal, agent=True)


def _usage(context: Context, name: str) -> Usage:
    record_usage(context, experiment := context.ledger.experiment(name))
    return read_record(context.ledger.usage_file(experiment.id), Usage)
