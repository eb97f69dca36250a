"""`adopt`: a data root that was copied or restored takes the place of its original."""

import attrs

from monte_core import views
from monte_core.api import Refusal
from monte_core.context import Context
from monte_core.launch.recovery import record_ending
from monte_core.ledger import identity
from monte_core.results.open_experiment import sync_or_warn, try_sync


def adopt(context: Context, *, yes: bool) -> views.Adopted:
    ledger, before = context.ledger, context.ledger.identity
    for original in before.originals:
        if identity.is_still_there(original, before.place):
            cause = f"the original of this data root is still at {original.place.path}, and only one may carry on"
            raise Refusal("E_IN_USE", cause, "use that one, or remove it first")
    ids = (*before.ids, *(one for original in before.originals for one in original.ids))
    # The original may have finished runs after the copy was made.
    for name in ledger.names():
        if refusal := try_sync(context, name):
            raise refusal
    runs = (run for name in ledger.names() for run in ledger.history(name).runs)
    left = [run for run in runs if run.status == "running" and run.started.machine in ids and not ledger.owns(run)]
    places = [str(original.place) for original in before.originals]
    if places or left:
        whose = " and ".join(places) or "the data root that this one was restored from"
        context.confirm(f"take the place of {whose}, which must never be used again?", yes=yes)
        ledger.identity = attrs.evolve(before, ids=ids, originals=(), inherited=())
        identity.store(context.root, ledger.identity)
    for run in left:
        record_ending(context, run, "abandoned")
        sync_or_warn(context, run.plan.experiment)
    return {"originals": places, "abandoned": [run.name for run in left]}
