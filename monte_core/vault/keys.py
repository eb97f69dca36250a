"""Every key in a Vault; docs/storage-format.md has the table. A manifest is at its `Ref.key`, as in a data root."""

import re
from typing import NamedTuple

from monte_core.evidence.records import Experiment, File, Ticket
from monte_core.ledger.encoding import damaged
from monte_core.ledger.manifests import Shelf
from monte_core.ledger.store import EXPERIMENT_NAME

EXPERIMENTS, RECORDS, FILES, CLAIMS, TOMBSTONES = "experiments/", "records/", "files/", "claims/", "tombstones/"
CONFLICTS = "conflicts"


class Record(NamedTuple):
    """A key under `records/` that is not a blob. `part` is `runs`, and then `run` is set, or a kind of note."""

    experiment_id: str
    part: str
    run: str | None
    name: str


def generations(name: str | None) -> str:
    return f"{EXPERIMENTS}{name}/" if name else EXPERIMENTS


def experiment(name: str, generation: int) -> str:
    return f"{EXPERIMENTS}{name}/{generation}"


def parse_experiment(key: str) -> tuple[str, int] | None:
    match = re.fullmatch(rf"{EXPERIMENTS}({EXPERIMENT_NAME.pattern})/(\d+)", key)
    return (match[1], int(match[2])) if match else None


def records(experiment_id: str) -> str:
    return f"{RECORDS}{experiment_id}/"


def runs(owner: Experiment) -> str:
    return f"{records(owner.id)}runs/"


def run(owner: Experiment, run_id: str) -> str:
    return f"{runs(owner)}{run_id}/"


def notes(owner: Experiment, part: str) -> str:
    return f"{records(owner.id)}{part}/"


def parse_record(key: str) -> Record | None:
    if match := re.fullmatch(rf"{RECORDS}(\w+)/runs/(\w+)/([\w.]+)", key):
        return Record(match[1], "runs", match[2], match[3])
    match = re.fullmatch(rf"{RECORDS}(\w+)/(?!runs/)(\w+)/(\w+\.json)", key)
    return Record(match[1], match[2], None, match[3]) if match else None


def experiment_files(owner: Experiment) -> str:
    return f"{records(owner.id)}files/"


def source_files(name: str) -> str:
    return f"{FILES}{name}/"


def versions(shelf: Shelf, name: str | None = None) -> str:
    return f"{shelf}/{name}/" if name else f"{shelf}/"


def blob(prefix: str, file: File) -> str:
    digest = file.hash.removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise damaged(f"a record under {prefix}", f"pins {file.hash!r}, which is not a hash")
    return prefix + digest


def blob_hash(key: str) -> str | None:
    """Return the hash that a blob's key promises, or None for a key of another kind."""
    match = re.fullmatch(rf"(?:{FILES}|{RECORDS}[^/]+/files/)(?:.*/)?([^/]*)", key)
    return f"sha256:{match[1]}" if match else None


def ticket(record: Ticket) -> str:
    return f"{CLAIMS}{record.experiment_id}/ticket-{record.attempt}.json"


def parse_claim(key: str) -> tuple[str, bool] | None:
    """Return the experiment's id for a key under `claims/`, and whether it holds a ticket and not the usage."""
    match = re.fullmatch(rf"{CLAIMS}(\w+)/(?:usage|(ticket-[12]))\.json", key)
    return (match[1], bool(match[2])) if match else None


def deleted_experiment(experiment_id: str) -> str:
    """Return the target of an experiment's tombstone."""
    return EXPERIMENTS + experiment_id
