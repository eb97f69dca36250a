"""Records of which a data root and the Vault hold different bytes.

Only the root whose copy differs can see that. So it leaves a notice in the Vault for the others, and takes it back
once the two agree.
"""

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path

from monte_core.api import CanListMd5, Refusal
from monte_core.evidence.records import Conflict, Experiment, Lost, Outcome
from monte_core.ledger.encoding import decode, encode, new_id, read_record
from monte_core.ledger.files import names_in, staged_file
from monte_core.ledger.run_folder import RunFolder
from monte_core.vault import keys
from monte_core.vault.objects import Vault, in_parallel


def differing(vault: Vault, experiment: Experiment, suspects: Iterable[str]) -> list[str]:
    """Compare an experiment's tickets and the records at the keys `suspects` with this root's copies."""
    tickets = (name for name in names_in(vault.ledger.claims_folder(experiment.id)) if name.startswith("ticket-"))
    compared = sorted({*suspects, *(f"{keys.CLAIMS}{experiment.id}/{name}" for name in tickets)})

    def differs(key: str) -> bool:
        path = local_copy(vault, experiment, key)
        theirs = vault.read_if_there(key) if path.exists() else None
        return theirs is not None and not _agree(key, path.read_bytes(), theirs)

    return [key for key, found in zip(compared, in_parallel(differs, compared), strict=True) if found]


def local_copy(vault: Vault, experiment: Experiment, key: str) -> Path:
    if key.startswith(keys.CLAIMS):
        return vault.ledger.root / key
    return vault.ledger.folder(experiment.name) / key.removeprefix(keys.records(experiment.id))


def _agree(key: str, ours: bytes, theirs: bytes) -> bool:
    """Say whether two copies mean the same: two roots may each record a loss, or that a run came to nothing."""
    if ours == theirs:
        return True
    with contextlib.suppress(Refusal):
        match keys.parse_record(key):
            case keys.Record(part="lost"):
                return decode(ours, Lost, key).checkpoint == decode(theirs, Lost, key).checkpoint
            case keys.Record(name=RunFolder.OUTCOME):
                return all(decode(data, Outcome, key).status != "succeeded" for data in (ours, theirs))
    return False


def records_in(stored: Iterable[str]) -> list[str]:
    """Pick from a listing the keys of which a data root keeps a copy."""
    parsed = ((key, keys.parse_record(key)) for key in stored)
    return [key for key, one in parsed if one and one.name.endswith(".json") and one.part != keys.CONFLICTS]


def in_doubt(vault: Vault, experiment: Experiment, stored: Iterable[str]) -> list[str]:
    """List the records to compare in full: all of them, but those that a bucket's checksum shows to be the same."""
    listed = vault.storage.list_md5(keys.records(experiment.id)) if isinstance(vault.storage, CanListMd5) else {}

    def matches(key: str) -> bool:
        path = local_copy(vault, experiment, key)
        return path.exists() and hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() == listed[key]

    return [key for key in records_in(stored) if key not in listed or not matches(key)]


def notices(vault: Vault, experiment: Experiment, stored: Iterable[str]) -> dict[str, Conflict]:
    found = {key: vault.read_if_there(key) for key in stored if key.startswith(keys.notes(experiment, keys.CONFLICTS))}
    return {key: decode(data, Conflict, vault.where(key)) for key, data in found.items() if data}


def exchange(vault: Vault, experiment: Experiment, stored: Iterable[str], suspects: Iterable[str]) -> None:
    """Compare the suspects and all that is known to differ. Keep the result here, and this root's part in the Vault."""
    path, others = vault.ledger.conflicts_file(experiment.name), notices(vault, experiment, stored)
    before = read_record(path, Conflict) if path.exists() else None
    own = tuple(differing(vault, experiment, {*suspects, *(before.records if before else ())}))
    # Not this root's id, which a clone may share.
    notice = before.notice if before else f"{keys.notes(experiment, keys.CONFLICTS)}{new_id()}.json"
    if (posted := others.pop(notice, None)) and posted.records != own:
        vault.storage.delete(notice)
    known = tuple(sorted({*own, *(record for other in others.values() for record in other.records)}))
    if before and not known:
        path.unlink(missing_ok=True)
    elif known and (after := Conflict(records=known, notice=notice)) != before:
        with staged_file(path) as temporary:
            temporary.write_bytes(encode(after))
    if own:
        vault.storage.create(notice, encode(Conflict(records=own, notice=notice)))
