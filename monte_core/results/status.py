"""`status`, answered from the index for as long as no file that it was derived from has changed."""

import hashlib
import marshal
import os
from pathlib import Path
from typing import TYPE_CHECKING, cast

from monte_core.context import Context
from monte_core.ledger.files import stamp
from monte_core.ledger.index import CODE_STAMP
from monte_core.ledger.locks import is_held
from monte_core.ledger.run_folder import RunFolder

if TYPE_CHECKING:
    from monte_core import views


def experiment_status(context: Context, name: str) -> "views.Status":
    key = f"status:{context.root!r}:{name!r}"
    cached = context.index.get(key)
    if cached and cached["state"] == _state(context.root, cached["watched"], cached["locks"]):
        return cast("views.Status", cached["status"])

    # Imported here, so that a current index costs none of it.
    from monte_core.results.open_experiment import OpenExperiment, require_here
    from monte_core.results.summaries import status_view

    require_here(context, name)
    watched, locks = _inputs(context, name)
    # Taken before reading, so that a change made meanwhile is a miss next time.
    state = _state(context.root, watched, locks)
    opened = OpenExperiment(context, name)
    status = status_view(context, opened.scoreboard, opened.details)
    # No file says when a trainer that outlived its monte has ended.
    if opened.reader.complete and not any(run.outlived for run in opened.history.runs):
        context.index.put(key, {"watched": watched, "locks": locks, "state": state, "status": status})
    return status


def _inputs(context: Context, name: str) -> tuple[list[str], list[str]]:
    """List the paths that `status` reads, where a folder stands for its entries, and the locks of unfinished runs."""
    watched, locks = ["machine.json", "place.json", "claims"], []
    for top in (context.root / "claims", context.ledger.folder(name)):
        for parent, folders, files in os.walk(top):
            folder = os.path.relpath(parent, context.root)
            if folder.endswith(f"/{RunFolder.CHECKPOINTS}") and folder.count("/") > 1:
                folders.clear()
            folders[:] = [one for one in folders if one not in (RunFolder.WORK, RunFolder.UNGRADED)]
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


def status_summary(status: "views.Status") -> "views.StatusSummary":
    """Reduce a status to its line in the overview."""
    selected = (cycle["delta"] for cycle in status["cycles"] if cycle["checkpoint"] == status["selected"])
    return {
        "experiment": status["experiment"],
        "model": status["model"],
        "mock": status["mock"],
        "selected": status["selected"],
        "claim": status["claim"],
        "next": status["next"],
        "runs": len(status["runs"]),
        "running": sum(run["status"] == "running" for run in status["runs"]),
        "cycles": len(status["cycles"]),
        "dev_delta": next(selected, None),
        "error": None,
    }
