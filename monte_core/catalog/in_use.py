"""What is in progress, here or on another machine, and so may not be deleted."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from monte_core.api import Refusal
from monte_core.context import Context
from monte_core.evidence.history import History, Run
from monte_core.evidence.records import Experiment
from monte_core.hosting.outliving import with_living_trainers
from monte_core.ledger.locks import is_held
from monte_core.ledger.run_folder import RunFolder
from monte_core.vault import keys
from monte_core.vault.arrivals import read_runs


def history_here(context: Context, experiment: Experiment) -> History | None:
    """Read an experiment's records, unless they are not here or are damaged, which must not keep it from going."""
    with contextlib.suppress(Refusal):
        if (history := context.ledger.history(experiment.name)).experiment.id == experiment.id:
            return with_living_trainers(context, history)
    return None


def live_runs(context: Context, experiment: Experiment, history: History | None) -> list[Run]:
    """List the runs that are going, as far as this data root and the Vault know."""
    known, stored = history.by_id if history else {}, defaultdict(set)
    for record in filter(None, map(keys.parse_record, context.vault.storage.list(keys.runs(experiment)))):
        stored[str(record.run)].add(record.name)
    live = [run for run in known.values() if run.status == "running" and RunFolder.OUTCOME not in stored[run.id]]
    begun = (one for one, names in stored.items() if RunFolder.STARTED in names and RunFolder.OUTCOME not in names)
    try:
        return live + read_runs(context.vault, experiment, (one for one in begun if one not in known))
    except Refusal as refusal:
        if refusal.code == "E_STORAGE":
            raise
        return live  # Damaged records must not make anything impossible to delete.


def between_runs(context: Context, history: History | None) -> list[Run]:
    """Return the last run of a loop that is going here, which for a moment has none running."""
    if not history or not is_held(context.ledger.lock(history.experiment.name)):
        return []
    return [run for run in history.runs[-1:] if run.started.loop]


def is_used_here(context: Context, source: str) -> bool:
    for name in context.ledger.names():
        history = history_here(context, context.ledger.experiment(name))
        own = [run for run in history.runs if run.status == "running" and context.ledger.owns(run)] if history else []
        if any(source in run.sources for run in own + between_runs(context, history)):
            return True
    return False


def require_none(context: Context, runs: Sequence[Run], what: str, *, force: bool) -> None:
    """Refuse because of a live run. `force` overrules another machine's, since a lost one never says that it ended."""
    for run in runs:
        if context.ledger.owns(run):
            fix = f"wait for it, or monte stop {run.plan.experiment}/latest"
            raise Refusal("E_IN_USE", f"{what} is in use by {run.name}", fix)
    if runs and not force:
        fix = "stop it there; if it has died, run monte sync there, or add --force if that machine is gone"
        raise Refusal("E_IN_USE", f"{what} is in use by {runs[0].name}, which is running on another machine", fix)
