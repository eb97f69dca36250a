"""Giving the rules their deltas, from per-task files that match their hashes."""

from functools import lru_cache
from pathlib import Path

import attrs

from monte_core.api import Refusal
from monte_core.catalog.site import Site
from monte_core.evidence.history import History, Run, Scored
from monte_core.evidence.records import File
from monte_core.evidence.standing import Standing
from monte_core.evidence.statistics import Delta, Estimate, Scores, paired, unpaired
from monte_core.ledger.hashing import hash_folder
from monte_core.ledger.records import damaged
from monte_core.runs.sheets import read_lines, task_scores
from monte_core.vault.sync import restore_file


class Pairing:
    def __init__(self, site: Site, history: History) -> None:
        self._site = site
        self._history = history
        self._checked: dict[Path, bool] = {}
        self._deltas: dict[tuple[str, ...], Delta] = {}
        self._read = lru_cache(4)(lambda path: task_scores(read_lines(path)))
        self._vault_has_failed = False

    @property
    def standing(self) -> Standing:
        return Standing(self._history, self.compare)

    @property
    def complete(self) -> bool:
        return all(self._checked.values())

    def find(self, scored: Scored) -> Path | None:
        return self.fetch(scored.run, scored.result.path, scored.result.file)

    def fetch(self, run: Run, name: str, file: File) -> Path | None:
        """A file that the run's outcome pins, from here or the Vault; None when it cannot be reached."""
        folder = self._site.ledger.run_folder(run)
        path = folder / name
        if path not in self._checked:
            if not path.exists() and not self._vault_has_failed:
                self._vault_has_failed = not restore_file(self._site.vault, self._history.experiment, run, name)
            if path.exists() and hash_folder(folder, self._site.ledger.index, [name])[name] != file:
                raise Refusal(
                    "E_CORRUPT_STATE", f"{path} fails its hash", "delete it, then monte sync to fetch it again"
                )
            self._checked[path] = path.exists()
        return path if self._checked[path] else None

    def require(self, scored: Scored) -> Path:
        if path := self.find(scored):
            return path
        cause = f"{scored.result.path} of {scored.run.name} is neither here nor in the Vault"
        raise Refusal("E_CORRUPT_STATE", cause, "run monte sync on the machine that made it")

    def scores(self, scored: Scored) -> Scores:
        return self._read(self.require(scored))

    def compare(self, before: Scored, after: Scored) -> Delta:
        pair = (before.run.id, before.result.path, after.run.id, after.result.path)
        if pair not in self._deltas:
            self._deltas[pair] = self._compare(before, after)
        return self._deltas[pair]

    def _compare(self, before: Scored, after: Scored) -> Delta:
        if before.result.tasks != after.result.tasks:
            raise damaged(f"the task set of {after.run.name}", f"differs from that of {before.run.name}")
        if not all([self.find(before), self.find(after)]):
            return unpaired(*(Estimate(one.score, one.low, one.high) for one in (before.result, after.result)))
        repeats = self._history.experiment.repeats
        declared = self._history.experiment.exam(after.result.exam).grader.info.range
        key = f"delta:{before.result.file.hash}:{after.result.file.hash}:{repeats}:{declared}"

        def derive() -> object:
            return attrs.asdict(paired(self.scores(before), self.scores(after), repeats=repeats, declared=declared))

        return Delta(**self._site.ledger.index.cached(key, derive))
