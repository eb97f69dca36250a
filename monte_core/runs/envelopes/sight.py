"""Which experiments an agent may look at."""

from monte_core.catalog.measurement import record_usage
from monte_core.catalog.site import Site
from monte_core.evidence.records import Usage
from monte_core.ledger.records import read_record
from monte_core.runs.envelopes.store import open_envelopes


def open_to_agents(site: Site) -> list[str]:
    """Those with an open envelope, or all when there is none; but never one that shows another's sealed prompts."""
    usages = {name: _usage(site, name) for name in list(open_envelopes(site)) or site.ledger.names()}
    sealed = {key for usage in usages.values() for key in usage.sealed.split()}
    return [name for name, usage in usages.items() if sealed.isdisjoint(usage.visible.split())]


def _usage(site: Site, name: str) -> Usage:
    record_usage(site, experiment := site.ledger.experiment(name))
    return read_record(site.ledger.claims_folder(experiment.id) / "usage.json", Usage)
