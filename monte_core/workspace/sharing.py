"""Moving records and weights between this machine and the Vault."""

import attrs

from monte_core.api import Json
from monte_core.evidence.history import History
from monte_core.evidence.naming import find_checkpoint, usable
from monte_core.ledger.locks import hold
from monte_core.runs import sharing
from monte_core.runs.envelopes.store import open_envelope, refuse_under
from monte_core.runs.fsck import Fsck
from monte_core.runs.histories import history_of, require_here, sync_or_warn
from monte_core.runs.preflight import require_lock
from monte_core.runs.recovery import record_abandoned
from monte_core.vault.sync import sync_all
from monte_core.vault.weights import fetching
from monte_core.workspace.base import Base
from monte_core.workspace.boxes import hear_from_boxes


class Sharing(Base):
    def sync(self, experiment: str | None = None) -> Json:
        hear_from_boxes(self._site, experiment, weights=True)
        ledger = self._site.ledger
        for name in ledger.names():
            if experiment in (None, name):
                record_abandoned(self._site, ledger.history(name))
        moved = sync_all(self._site.vault, experiment)
        names = [ledger.experiment(experiment).name] if experiment else ledger.names()
        return {"vault": self._site.vault.url, "experiments": names, **attrs.asdict(moved)}

    def push(self, experiment: str, *, checkpoint: str | None = None) -> Json:
        """One checkpoint or every admissible one here, with the records and any model folder."""
        history = self._synced(experiment)
        if checkpoint:
            chosen = [usable(history, find_checkpoint(history, checkpoint))]
        else:
            chosen = [
                one for one in history.checkpoints.values() if one.run.admissible and sharing.is_here(self._site, one)
            ]
        return {
            "experiment": experiment,
            "vault": self._site.vault.url,
            **sharing.push_weights(self._site, history, chosen),
        }

    def pull(self, experiment: str, *, checkpoint: str | None = None) -> Json:
        with fetching(f"the weights of {experiment}"):
            history = self._synced(experiment)
        named = find_checkpoint(history, checkpoint) if checkpoint else None
        return {
            "experiment": experiment,
            "vault": self._site.vault.url,
            **sharing.pull_weights(self._site, history, named),
        }

    def prune(self, experiment: str, *, yes: bool = False) -> Json:
        require_here(self._site, experiment)
        refuse_under(open_envelope(self._site, experiment), "pruning, which is a deletion")
        with hold(self._site.ledger.lock(experiment)) as locked:
            history = self._synced(experiment)
            require_lock(history, locked)
            pruned = sharing.prune(self._site, history, yes=yes)
        sync_or_warn(self._site, experiment)
        return {"experiment": experiment, **pruned}

    def fsck(self) -> Json:
        return Fsck(self._site).run()

    def _synced(self, experiment: str) -> History:
        self.sync(experiment)
        return history_of(self._site, experiment)
