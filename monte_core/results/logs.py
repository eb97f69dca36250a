"""Reading a run's log, here or from the Vault."""

import time
from collections.abc import Iterator

from monte_core.api import Refusal
from monte_core.evidence.history import Run
from monte_core.hosting.log import Follower
from monte_core.ledger.locks import is_held
from monte_core.results.open_experiment import OpenExperiment
from monte_core.vault.sync import stored_log


def read_log(opened: OpenExperiment, run: Run, *, follow: bool, until_next: bool = False) -> Iterator[str]:
    """Yield the log in pieces; with `follow`, until the run ends, or with `until_next` until its launch moves on."""
    context = opened.context
    folder = context.ledger.run_folder(run)
    if run.started.machine not in context.ledger.identity.ids and not folder.log.exists():
        if (log := stored_log(context.vault, opened.experiment, run)) is None:
            raise Refusal("E_NOT_FOUND", f"the log of {run.name} is still on another machine", "read it there")
        yield log.decode(errors="replace")
        return
    follower = Follower(folder.log)

    def is_between_runs() -> bool:
        newest = [one for one in context.ledger.run_folders(opened.name) if one.started.exists()][-1:]
        return is_held(context.ledger.lock(opened.name)) and [one.id for one in newest] == [run.id]

    while follow and (is_held(folder.lock) or (until_next and is_between_runs())):
        if lines := follower.lines():
            yield lines.decode(errors="replace")
        time.sleep(0.1)
    yield follower.lines(last=True).decode(errors="replace")
