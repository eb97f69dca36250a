"""Environments and datasets."""

import contextlib
import re
from pathlib import Path
from typing import Literal

from monte_core.api import Choice, Environment, Json, Refusal, Rows
from monte_core.catalog import freezing, sources
from monte_core.catalog.graders import grader_file
from monte_core.catalog.hub import read_hub_examples
from monte_core.catalog.rows import read_examples
from monte_core.catalog.split import split_file
from monte_core.evidence.records import Experiment, hash_json
from monte_core.ledger.manifests import Manifest, Ref, Shelf, grader_identity, local_refs
from monte_core.runs.envelopes.store import refuse_deleting
from monte_core.runs.grading import grade_all
from monte_core.runs.host import temporary_host
from monte_core.runs.regrading import check_environment
from monte_core.vault import experiments, tombstones
from monte_core.vault import sources as stored
from monte_core.vault.weights import fetching
from monte_core.workspace.base import Base


class Sources(Base):
    """`shelf` is `environments` or `datasets`."""

    def create_environment(self, name: str, *, format: str = "gym") -> Json:
        if not re.fullmatch(r"[a-z0-9_]+", name):
            raise Refusal(
                "E_REFUSAL", f"{name!r} cannot name an environment's folder", "use lowercase letters, digits and _"
            )
        plugin = self._site.registry.build("format", format)
        if not hasattr(plugin, "create"):
            raise Refusal("E_REFUSAL", f"the format {format} has no template", "use --format gym or --format plain")
        with temporary_host(self._site) as host:
            return {"name": name, "format": format, **plugin.create(name, host)}

    def add_environment(
        self,
        name: str,
        source: str,
        *,
        kind: Literal["eval", "training"] = "eval",
        grader: Choice | None = None,
        rows: Rows | None = None,
        format: str | None = None,
    ) -> Json:
        site, grader = self._site, grader or Choice()
        freezing.check_name(name)
        described = freezing.describe_source(site, source, kind, grader, rows or Rows(), own_format=format is not None)
        format = format or ("gym" if described.tasks is None else "plain")
        with temporary_host(site) as host:

            def try_grader(env: Environment) -> None:
                grade_all(site, env, host, [])

            return self._added(
                freezing.add_environment(site, name, described, format, grader_file(grader), host, try_grader)
            )

    def add_dataset(self, name: str, source: str, *, hub: bool = False, rows: Rows | None = None) -> Json:
        freezing.check_name(name)
        rows = rows or Rows()
        kind, examples = read_hub_examples(source, rows) if hub else read_examples(Path(source).expanduser(), rows)
        return self._added(freezing.add_dataset(self._site, name, kind, examples, source))

    def split(
        self,
        file: str,
        out: str,
        *,
        dev: int,
        test: int,
        stratify: str | None = None,
        seed: int = 0,
        rows: Rows | None = None,
    ) -> Json:
        source, folder = Path(file).expanduser(), Path(out).expanduser()
        return split_file(source, folder, dev=dev, test=test, stratify=stratify, seed=seed, rows=rows or Rows())

    def list_sources(self, shelf: Shelf, *, stored: bool = False) -> list[Json]:
        refs = [ref for ref in (self._stored_refs() if stored else local_refs(self.root)) if ref.shelf == shelf]
        pins = self._local_experiments()
        return [self._view(self._manifest(ref, stored_only=stored), refs, pins) for ref in refs]

    def available_environments(self) -> list[Json]:
        registry = self._site.registry
        formats = {
            offer.plugin.name: registry.build("format", offer.plugin.name) for offer in registry.offers("format")
        }
        with temporary_host(self._site) as host:
            offering = {name: plugin for name, plugin in formats.items() if hasattr(plugin, "available")}
            return [{**row, "format": name} for name, plugin in offering.items() for row in plugin.available(host)]

    def show_source(self, shelf: Shelf, name: str) -> Json:
        ref, refs = sources.resolve(self._site, name, [shelf]), local_refs(self.root)
        pins = self._local_experiments()
        with contextlib.suppress(Refusal):
            refs, pins = sorted({*refs, *self._stored_refs()}), self._all_experiments()
        view = self._view(self._manifest(ref), refs, pins)
        earlier = [one for one in sources.matching(ref.name, refs) if one.version < ref.version]
        previous = self._view(self._manifest(earlier[-1]), refs, pins) if earlier else None
        return {**view, "previous": previous}

    def install_sources(self, shelf: Shelf, name: str | None, *, force: bool = False) -> list[Json]:
        """One version, or with None every version in the Vault."""
        site, installed = self._site, []
        with fetching("what was asked for"):
            refs = (
                [sources.resolve(site, name, [shelf])] if name else [r for r in self._stored_refs() if r.shelf == shelf]
            )
        for ref in refs:
            fetch = force or not (self.root / ref.key).exists()
            with fetching(str(ref)):
                manifest = stored.install(site.vault, ref) if fetch else sources.intact(site, ref, "E_REFUSAL")
            installed.append(
                {**self._view(manifest, local_refs(self.root), self._local_experiments()), "fetched": fetch}
            )
        return installed

    def delete_source(self, shelf: Shelf, name: str, *, yes: bool = False) -> Json:
        known = [ref for ref in {*local_refs(self.root), *stored.stored_refs(self._site.vault)} if ref.shelf == shelf]
        if not (refs := sources.matching(name, known)):
            raise sources.not_found(name, known, [shelf])
        self._require_unpinned(refs)
        self._confirm(f"delete {', '.join(map(str, refs))} here and in the Vault?", yes=yes)
        self._require_unpinned(refs)
        for ref in refs:
            stored.delete(self._site.vault, ref)
        return {"deleted": [str(ref) for ref in refs]}

    def check_environment(self, name: str) -> Json:
        ref = sources.resolve(self._site, name, ["environments"])
        sealed = any(exam.name == str(ref) for one in self._local_experiments() for exam in one.with_role("sealed"))
        with temporary_host(self._site) as host:
            return check_environment(self._site, sources.intact(self._site, ref, "E_REFUSAL"), host, sealed=sealed)

    def _require_unpinned(self, refs: list[Ref]) -> None:
        for ref in refs:
            refuse_deleting(self._site, str(ref))
        pins = self._all_experiments()
        for ref in refs:
            if names := _pinned_by(ref, pins):
                fix = f"delete the experiment first with monte experiment delete {names[0]}, or keep the version"
                raise Refusal("E_IN_USE", f"{ref} is pinned by experiment {', '.join(names)}", fix)

    def _stored_refs(self) -> list[Ref]:
        return stored.stored_refs(self._site.vault)

    def _local_experiments(self) -> list[Experiment]:
        return [self._site.ledger.experiment(name) for name in self._site.ledger.names()]

    def _all_experiments(self) -> list[Experiment]:
        buried = tombstones.exchange(self._site.vault)
        known = [*self._local_experiments(), *experiments.stored(self._site.vault, buried)]
        return [one for one in known if tombstones.experiment_target(one.id) not in buried]

    def _manifest(self, ref: Ref, *, stored_only: bool = False) -> Manifest:
        if stored_only or not (self.root / ref.key).exists():
            return stored.stored_manifest(self._site.vault, ref)
        return sources.installed(self._site, ref, "E_REFUSAL")

    def _added(self, manifest: Manifest) -> Json:
        return {**self._view(manifest, local_refs(self.root), []), "pushed": self._site.vault.where(manifest.ref.key)}

    def _view(self, manifest: Manifest, refs: list[Ref], pins: list[Experiment]) -> Json:
        ref, grader = manifest.ref, manifest.grader
        view = {
            **manifest.details,
            "name": ref.name,
            "version": ref.version,
            "kind": manifest.kind,
            "fingerprint": manifest.fingerprint,
            "tasks" if grader else "rows": manifest.rows,
            "path": str(self.root / ref.key) if (self.root / ref.key).exists() else None,
            "versions": [one.version for one in sources.matching(ref.name, refs)],
            "created": manifest.created,
            "files": len(manifest.files),
            "rows_hash": manifest.files[manifest.rows_file].hash,
        }
        if grader:
            pinned = {
                "grader": grader.name,
                "grader_options": grader.options,
                "grader_hash": hash_json(grader_identity(grader)),
            }
            view |= {"format": manifest.environment_format, **pinned, "pinned_by": _pinned_by(ref, pins)}
        return view


def _pinned_by(ref: Ref, pins: list[Experiment]) -> list[str]:
    return sorted({one.name for one in pins if any(Ref.exam(exam.name) == ref for exam in one.exams)})
