"""Rehashing everything in the data root and the Vault. It trusts no cache and repairs nothing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from monte_core.api import Json, Refusal
from monte_core.catalog.site import Site
from monte_core.evidence.history import STATE
from monte_core.evidence.records import Experiment, Files, hash_bytes
from monte_core.ledger.files import files_under, names_in
from monte_core.ledger.hashing import differences, hash_file
from monte_core.ledger.manifests import MANIFEST, SHELVES, Ref, local_refs, read_manifest
from monte_core.ledger.records import decode, read_record
from monte_core.ledger.store import check_run
from monte_core.vault import claims, experiments, sources, tombstones
from monte_core.vault.objects import absent
from monte_core.vault.sync import NOTES, RECORDS, run_files


class Fsck:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._problems: list[str] = []
        self._checked = 0

    def run(self) -> Json:
        self._check_root()
        try:
            self._check_vault()
        except Refusal as refusal:
            if not self._problems:
                raise
            self._site.console.warn(f"the Vault was not checked: {refusal.cause}")
        if self._problems:
            more = f"; and {len(self._problems) - 50} more" if len(self._problems) > 50 else ""
            fix = "delete each damaged copy, then restore it with monte sync, push, pull or env install --force"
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
        root = self._site.root
        for ref in local_refs(root):
            with self._checking():
                self._check_folder(root / ref.key, read_manifest(root, ref).files, MANIFEST)
        for path in files_under(root / "claims"):
            with self._checking():
                claims.check((root / "claims" / path).read_bytes(), path, root / "claims" / path)
        for path in files_under(root / "tombstones"):
            with self._checking():
                read_record(root / "tombstones" / path, tombstones.Tombstone)
        for name in names_in(root / "experiments"):
            with self._checking():
                self._check_experiment(root / "experiments" / name)

    def _check_experiment(self, folder: Path) -> None:
        read_record(folder / "experiment.json", Experiment)
        experiment_hash = hash_bytes((folder / "experiment.json").read_bytes())
        for part, kind in NOTES.items():
            for name in names_in(folder / part):
                with self._checking():
                    read_record(folder / part / name, kind)
        for run_folder in (folder / "runs" / name for name in names_in(folder / "runs")):
            with self._checking():
                run = self._site.ledger.read_run(run_folder, experiment_hash)
                if run is None or run.outcome is None:
                    continue
                for path, file in run_files(run).items():
                    self._checked += 1
                    if not (run_folder / path).exists():
                        self._problems.append(f"{run_folder / path} is missing")
                    elif hash_file(run_folder / path) != file:
                        self._problems.append(f"{run_folder / path} fails its hash")
                weights = run_folder / "checkpoints" / str(run.plan.step)
                if run.outcome.checkpoint and weights.exists():
                    # Training state is fetched only when it is needed.
                    pinned, with_state = run.outcome.checkpoint, (weights / STATE).exists()
                    self._check_folder(
                        weights, {path: pinned[path] for path in pinned if with_state or not path.startswith(STATE)}
                    )

    def _check_vault(self) -> None:
        vault = self._site.vault
        stored = vault.storage.list("files/") | vault.storage.list("records/")
        blobs = {key: stored[key] for key in stored if key.startswith("files/") or key.split("/")[2:3] == ["files"]}
        self._checked += len(blobs)
        self._problems += [f"{vault.where(key)} fails its hash" for key in vault.damaged_blobs(blobs)]
        kinds = {key: NOTES[part] for key in stored.keys() - blobs if (part := key.split("/")[-2]) in NOTES}
        kinds |= dict.fromkeys(vault.storage.list("tombstones/"), tombstones.Tombstone)
        for key, kind in kinds.items():
            with self._checking():
                decode(vault.read(key), kind, vault.where(key))
        for ref in filter(None, (Ref.parse(key) for shelf in SHELVES for key in vault.storage.list(f"{shelf}/"))):
            with self._checking():
                self._require_stored(
                    str(ref), sources.files_prefix(ref.name), sources.stored_manifest(vault, ref).files, stored
                )
        for key in vault.storage.list("claims/"):
            with self._checking():
                claims.check(vault.read(key), key.removeprefix("claims/"), vault.where(key))
        for key in vault.storage.list("experiments/"):
            with self._checking():
                self._check_stored_runs(key, stored)

    def _check_stored_runs(self, key: str, stored: dict[str, int]) -> None:
        vault = self._site.vault
        data = vault.read(key)
        experiment = decode(data, Experiment, vault.where(key))
        runs = f"{experiments.records_prefix(experiment)}runs/"
        for folder in sorted(
            key.rpartition("/")[0] for key in stored if key.startswith(runs) and key.endswith("/started.json")
        ):
            with self._checking():
                records = {name: vault.read(f"{folder}/{name}") for name in RECORDS if f"{folder}/{name}" in stored}
                run = check_run(records, hash_bytes(data), Path(vault.where(folder)))
                self._require_stored(run.name, experiments.files_prefix(experiment), run_files(run), stored)

    def _require_stored(self, owner: str, prefix: str, files: Files, stored: dict[str, int]) -> None:
        self._problems += [f"the Vault lacks {path} of {owner}" for path in absent(prefix, files, stored)]
