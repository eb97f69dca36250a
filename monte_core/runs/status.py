"""`status`, answered from the index for as long as no file that it was derived from has changed."""

import hashlib
import marshal
import os
from pathlib import Path

from monte_core.api import Json
from monte_core.catalog.site import Site
from monte_core.ledger.files import stamp
from monte_core.ledger.locks import is_held


def experiment_status(site: Site, name: str) -> Json:
    key = f"status:{site.root!r}:{name!r}"
    cached = site.index.get(key)
    if cached and cached["state"] == _state(site.root, cached["watched"], cached["locks"]):
        status: Json = cached["status"]
        return status

    # Imported here, so that a current index costs none of it.
    from monte_core.runs.histories import require_here
    from monte_core.runs.pairing import Pairing
    from monte_core.runs.views import status_view

    require_here(site, name)
    watched, locks = _inputs(site, name)
    # Taken before reading, so that a change made meanwhile is a miss next time.
    state = _state(site.root, watched, locks)
    pairing = Pairing(site, site.ledger.history(name))
    status = status_view(site, pairing.standing)
    if pairing.complete:
        site.index.put(key, {"watched": watched, "locks": locks, "state": state, "status": status})
    return status


def _inputs(site: Site, name: str) -> tuple[list[str], list[str]]:
    """The paths that `status` reads, where a folder stands for its entries; and the locks of unfinished runs."""
    watched, locks = ["machine.json", "claims"], []
    for top in (site.root / "claims", site.ledger.folder(name)):
        for parent, folders, files in os.walk(top):
            folder = os.path.relpath(parent, site.root)
            if folder.endswith("/checkpoints") and folder.count("/") > 1:
                folders.clear()
            folders[:] = [one for one in folders if one not in ("work", "ungraded")]
            records = [file for file in files if file.endswith((".json", ".jsonl")) and file != "metrics.jsonl"]
            # Once a run has ended, nothing that is read can appear beside its files, except its checkpoints.
            ended = "outcome.json" in files and not {"results", "checkpoints"}.isdisjoint(folders)
            if not ended and not (folder.endswith("/results") and folder.count("/") > 1 and records):
                watched.append(folder)
            watched += [f"{folder}/{file}" for file in records]
            if "started.json" in files and "outcome.json" not in files:
                locks.append(f"{folder}/lock")
    return watched, locks


def _state(root: Path, watched: list[str], locks: list[str]) -> str:
    folder = os.open(root, os.O_RDONLY)
    try:
        stamps = [stamp(path, folder) for path in watched]
    finally:
        os.close(folder)
    return hashlib.sha256(marshal.dumps([stamps, [is_held(root / lock) for lock in locks]], 2)).hexdigest()
