"""Rehashing everything in the data root and the Vault. It trusts no cache and repairs nothing."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from monte_core import views
from monte_core.api import Refusal
from monte_core.context import Context
from monte_core.evidence.history import STATE
from monte_core.evidence.records import Experiment, Files, Rival, hash_bytes
from monte_core.ledger.encoding import decode, read_record
from monte_core.ledger.files import files_under, names_in
from monte_core.ledger.hashing import differences, hash_file
from monte_core.ledger.identity import PLACE, Identity
from monte_core.ledger.manifests import MANIFEST, local_refs, read_manifest
from monte_core.ledger.run_folder import RunFolder
from monte_core.ledger.store import check_run
from monte_core.vault import claims, conflicts, keys, sources, tombstones
from monte_core.vault.objects import absent
from monte_core.vault.rivals import fitted_here
from monte_core.vault.sync import NOTES, run_files


class Fsck:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._problems: list[str] = []
        self._checked = 0

    def run(self) -> views.Fsck:
        self._check_root()
        try:
            self._check_vault()
        except Refusal as refusal:
            if not self._problems:
                raise
            self._context.console.warn(f"the Vault was not checked: {refusal.cause}")
        if self._problems:
            more = f"; and {len(self._problems) - 50} more" if len(self._problems) > 50 else ""
            fix = (
                "delete each damaged or wrong copy, then restore it with monte sync, push, pull or env install --force"
            )
            raise Refusal("E_CORRUPT_STATE", "; ".join(self._problems[:50]) + more, fix)
        return {"ok": True, "checked": self._checked, "damaged": []}

    @contextlib.contextmanager
    def _checking(self) -> Iterator[None]:
        self._checked += 1
        try:
            yield
        except Refusal as refusal:
            if refusal.code == "E_STORAGE":
                raise
            self._problems.append(refusal.cause)

    def _check_folder(self, folder: Path, files: Files, ignore: str | None = None) -> None:
        self._checked += len(files)
        self._problems += [f"{folder}/{change}" for change in differences(folder, files, None, ignore=ignore)]

    def _check_root(self) -> None:
        root = self._context.root
        if (root / PLACE).exists():
            with self._checking():
                read_record(root / PLACE, Identity)
        for ref in local_refs(root):
            with self._checking():
                self._check_folder(root / ref.key, read_manifest(root, ref).files, MANIFEST)
        for key in sorted(claims.local_keys(root)):
            with self._checking():
                claims.check((root / key).read_bytes(), key, root / key)
        for path in files_under(root / keys.TOMBSTONES):
            with self._checking():
                read_record(root / keys.TOMBSTONES / path, tombstones.Tombstone)
        for name in names_in(root / "experiments"):
            with self._checking():
                self._check_experiment(root / "experiments" / name)

    def _check_experiment(self, folder: Path) -> None:
        experiment = read_record(folder / "experiment.json", Experiment)
        self._check_rivals(experiment, experiment.fair_rivals)
        if (earlier := self._context.ledger.earlier_folder(folder.name)).is_dir():
            self._check_folder(earlier, experiment.earlier)
        experiment_hash = hash_bytes((folder / "experiment.json").read_bytes())
        for part, kind in NOTES.items():
            for name in names_in(folder / part):
                with self._checking():
                    read_record(folder / part / name, kind)
        for run_folder in self._context.ledger.run_folders(folder.name):
            with self._checking():
                run = self._context.ledger.read_run(run_folder, experiment_hash)
                if run is None or run.outcome is None:
                    continue
                self._check_rivals(experiment, run.added.rivals if run.added else ())
                for path, file in run_files(run).items():
                    self._checked += 1
                    if not (run_folder.path / path).exists():
                        self._problems.append(f"{run_folder.path / path} is missing")
                    elif hash_file(run_folder.path / path) != file:
                        self._problems.append(f"{run_folder.path / path} fails its hash")
                weights = run_folder.checkpoint(run.plan.step)
                if run.outcome.checkpoint and weights.exists():
                    # Training state is fetched only when it is needed.
                    pinned, with_state = run.outcome.checkpoint, (weights / STATE).exists()
                    expected = {path: pinned[path] for path in pinned if with_state or not path.startswith(STATE)}
                    self._check_folder(weights, expected)

    def _check_rivals(self, experiment: Experiment, rivals: Iterable[Rival]) -> None:
        for rival, folder in fitted_here(self._context.vault, experiment, rivals):
            self._check_folder(folder, rival.fit.files if rival.fit else {})

    def _check_vault(self) -> None:
        vault = self._context.vault
        stored = vault.storage.list(keys.FILES) | vault.storage.list(keys.RECORDS)
        blobs = {key: stored[key] for key in stored if keys.blob_hash(key)}
        self._checked += len(blobs)
        self._problems += [f"{vault.where(key)} fails its hash" for key in vault.damaged_blobs(blobs)]
        kinds = {key: NOTES[note.part] for key in stored if (note := keys.parse_record(key)) and note.part in NOTES}
        kinds |= dict.fromkeys(vault.storage.list(keys.TOMBSTONES), tombstones.Tombstone)
        deleted = set()
        for key, kind in kinds.items():
            with self._checking():
                record: object = decode(vault.read(key), kind, vault.where(key))
                if isinstance(record, tombstones.Tombstone):
                    deleted.add(record.target)
        for ref in sorted(sources.listed_refs(vault, None)):
            with self._checking():
                files = sources.stored_manifest(vault, ref).files
                self._require_stored(str(ref), keys.source_files(ref.name), files, stored)
        for key in vault.storage.list(keys.CLAIMS):
            with self._checking():
                claims.check(vault.read(key), key, vault.where(key))
        for key in vault.storage.list(keys.EXPERIMENTS):
            with self._checking():
                self._check_stored_runs(key, stored, deleted)
        for name in self._context.ledger.names():
            with self._checking():
                self._compare(self._context.ledger.experiment(name), stored)

    def _compare(self, experiment: Experiment, stored: dict[str, int]) -> None:
        """Compare the records that both sides hold, and pass on what other data roots have found."""
        vault, listed = self._context.vault, [key for key in stored if key.startswith(keys.records(experiment.id))]
        own = conflicts.differing(vault, experiment, conflicts.records_in(listed))
        self._problems += [
            f"{conflicts.local_copy(vault, experiment, key)} is in conflict with {vault.where(key)}" for key in own
        ]
        for notice, found in conflicts.notices(vault, experiment, listed).items():
            self._problems += [
                f"{vault.where(key)} is in conflict with another data root's copy, says {vault.where(notice)}"
                for key in found.records
                if key not in own
            ]

    def _check_stored_runs(self, key: str, stored: dict[str, int], deleted: set[str]) -> None:
        vault = self._context.vault
        data = vault.read(key)
        experiment = decode(data, Experiment, vault.where(key))
        rivals = list(experiment.fair_rivals)
        records = (one for one in map(keys.parse_record, sorted(stored)) if one and one.experiment_id == experiment.id)
        for prefix in (keys.run(experiment, one.run) for one in records if one.run and one.name == RunFolder.STARTED):
            with self._checking():
                found = {name: vault.read(prefix + name) for name in RunFolder.RECORDS if prefix + name in stored}
                run = check_run(found, hash_bytes(data), RunFolder(Path(vault.where(prefix))))
                self._require_stored(run.name, keys.experiment_files(experiment), run_files(run), stored)
                rivals += run.added.rivals if run.added else ()
        if keys.deleted_experiment(experiment.id) not in deleted:
            self._require_stored(experiment.name, keys.experiment_files(experiment), experiment.earlier, stored)
            for owner, fit in ((f"the rival {rival.name}", rival.fit) for rival in rivals if rival.fit):
                self._require_stored(owner, keys.experiment_files(experiment), fit.files, stored)

    def _require_stored(self, owner: str, prefix: str, files: Files, stored: dict[str, int]) -> None:
        self._problems += [f"the Vault lacks {path} of {owner}" for path in absent(prefix, files, stored)]
