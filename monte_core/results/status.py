"""`status`, answered from the index for as long as no file that it was derived from has changed."""

import contextlib
import hashlib
import marshal
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from monte_core.api import Refusal
from monte_core.context import Context
from monte_core.ledger.files import names_in, stamp
from monte_core.ledger.index import CODE_STAMP
from monte_core.ledger.locks import is_held
from monte_core.ledger.run_folder import RunFolder

if TYPE_CHECKING:
    from monte_core import views
    from monte_core.results.open_experiment import OpenExperiment

LISTED = 30
"""How many runs, cycles and checkpoints a person is shown."""
_WATCHED = 100
"""A status with `last` looks at the files of so many ended runs. Whatever reads the others' checks them."""


def experiment_status(context: Context, name: str, last: int | None = None) -> "views.Status":
    last = last and max(last, 1)
    cached = context.index.get(_key(context, name, last))
    if cached and cached["state"] == _state(context.root, cached["watched"], cached["locks"]):
        return cast("views.Status", cached["status"])

    # Imported here, so that a current index costs none of it.
    from monte_core.results.open_experiment import OpenExperiment, require_here

    require_here(context, name)
    return _derive(context, name, last, lambda: OpenExperiment(context, name))


def prepare_status(opened: "OpenExperiment") -> None:
    """Spare the next `status` of a large experiment the reading of every record, which a launch has just done."""

    def reopen() -> "OpenExperiment":
        opened.refresh()
        return opened

    if len(opened.history.runs) > _WATCHED:
        with contextlib.suppress(Refusal):
            _derive(opened.context, opened.name, LISTED, reopen)


def _key(context: Context, name: str, last: int | None) -> str:
    return f"status:{context.root!r}:{name!r}:{last}"


def _derive(context: Context, name: str, last: int | None, read: Callable[[], "OpenExperiment"]) -> "views.Status":
    from monte_core.results.summaries import status_view

    watched, locks = _inputs(context, name, last and max(3 * last, _WATCHED))
    # Taken before reading, so that a change made meanwhile is a miss next time.
    state, opened = _state(context.root, watched, locks), read()
    status = status_view(context, opened.scoreboard, opened.details, last)
    # No file says when a trainer that outlived its monte has ended.
    if opened.reader.complete and not any(run.outlived for run in opened.history.runs):
        known = {"watched": watched, "locks": locks, "state": state, "status": status}
        context.index.put(_key(context, name, last), known)
        if last is None and len(status["runs"]) <= LISTED:
            # A loop ends with the whole status, and a person then asks for the short one.
            whole = {**status, "earlier": unlisted(status)}
            context.index.put(_key(context, name, LISTED), {**known, "status": whole})
    return status


def _inputs(context: Context, name: str, newest: int | None) -> tuple[list[str], list[str]]:
    """List the paths that `status` reads, where a folder stands for its entries, and the locks of unfinished runs."""
    watched, locks = ["machine.json", "place.json", "claims"], []
    # The first loop that it suggests names a source.
    for shelf in ("datasets", "environments"):
        watched += [shelf, *(f"{shelf}/{source}" for source in names_in(context.root / shelf))]
    older = context.ledger.run_folders(name)[:-newest] if newest else []
    settled = {run.id for run in older if run.outcome.exists()}
    for top in (context.root / "claims", context.ledger.folder(name)):
        for parent, folders, files in os.walk(top):
            folder = os.path.relpath(parent, context.root)
            if folder.endswith(f"/{RunFolder.CHECKPOINTS}") and folder.count("/") > 1:
                folders.clear()
            folders[:] = [
                one for one in folders if one not in (RunFolder.WORK, RunFolder.UNGRADED) and one not in settled
            ]
            records = [file for file in files if file.endswith((".json", ".jsonl")) and file != RunFolder.METRICS]
            # Once a run has ended, nothing that is read can appear beside its files, except its checkpoints.
            ended = RunFolder.OUTCOME in files and not {RunFolder.RESULTS, RunFolder.CHECKPOINTS}.isdisjoint(folders)
            if not ended and not (folder.endswith(f"/{RunFolder.RESULTS}") and folder.count("/") > 1 and records):
                watched.append(folder)
            watched += [f"{folder}/{file}" for file in records]
            if RunFolder.STARTED in files and RunFolder.OUTCOME not in files:
                locks.append(str(RunFolder(Path(folder)).lock))
    return watched, locks


def _state(root: Path, watched: list[str], locks: list[str]) -> str:
    folder = os.open(root, os.O_RDONLY)
    try:
        stamps = [stamp(path, folder) for path in watched]
    finally:
        os.close(folder)
    return hashlib.sha256(marshal.dumps([CODE_STAMP, stamps, [is_held(root / lock) for lock in locks]], 2)).hexdigest()


def unlisted(status: "views.Status") -> "views.Earlier":
    """Count the runs, cycles and checkpoints that a status leaves out of its lists."""
    return status.get("earlier") or {"runs": 0, "cycles": 0, "checkpoints": 0}


def status_summary(status: "views.Status") -> "views.StatusSummary":
    """Reduce a status to its line in the overview."""
    selected = (cycle["delta"] for cycle in status["cycles"] if cycle["checkpoint"] == status["selected"])
    earlier = unlisted(status)
    return {
        "experiment": status["experiment"],
        "model": status["model"],
        "mock": status["mock"],
        "selected": status["selected"],
        "claim": status["claim"],
        "next": status["next"],
        "runs": len(status["runs"]) + earlier["runs"],
        "running": sum(run["status"] == "running" for run in status["runs"]),
        "cycles": len(status["cycles"]) + earlier["cycles"],
        "dev_delta": next(selected, None),
        "error": None,
    }
