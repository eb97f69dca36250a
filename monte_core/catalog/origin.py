"""What a base model's folder says of the round that promoted it. The folder may come from anyone."""

import json
from pathlib import Path

import attrs

from monte_core.api import Refusal
from monte_core.catalog.seen import PROMPTS, Seen, read_seen
from monte_core.evidence.history import History
from monte_core.ledger.hashing import hash_file

EVIDENCE = "monte-evidence.json"
_FIX = "fetch the folder again, or promote it again"


@attrs.frozen(kw_only=True)
class Origin:
    """The round that a promoted folder names."""

    experiment: str
    experiment_id: str
    checkpoint: str
    prompts_hash: str | None
    """None in a folder of an earlier release."""

    def is_of(self, history: History) -> bool:
        """Say whether these are its records, and not those of another experiment with its name."""
        return history.experiment.id == self.experiment_id and self.checkpoint in history.checkpoints


def read_origin(folder: Path) -> Origin | None:
    """Read a folder's evidence, if it has any."""
    if not (path := folder / EVIDENCE).is_file():
        return None
    try:
        evidence = json.loads(path.read_bytes())
        return Origin(
            experiment=str(evidence["experiment"]),
            experiment_id=str(evidence["measurement"]["id"]),
            checkpoint=str(evidence["checkpoint"]),
            prompts_hash=str(evidence["prompts"]["files"][PROMPTS]["hash"]) if "prompts" in evidence else None,
        )
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Refusal("E_VERIFICATION", f"{path} is not evidence", _FIX) from error


def carried_prompts(folder: Path, pinned: str | None) -> Seen:
    """Read a folder's prompt keys, which must have the hash that its evidence has `pinned`, if any."""
    path = folder / PROMPTS
    if pinned and not (path.is_file() and hash_file(path).hash == pinned):
        how = "has changed" if path.is_file() else "has been removed"
        raise Refusal("E_VERIFICATION", f"{path} {how} since the model was promoted", _FIX)
    return read_seen(path, _FIX) if path.is_file() else Seen()
