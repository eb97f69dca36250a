"""Finding an environment or dataset by name, here or in the Vault, and checking that it is intact."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from monte_core.api import Code, Json, Refusal, Task, nearest
from monte_core.catalog.site import Site
from monte_core.ledger.hashing import differences
from monte_core.ledger.manifests import MANIFEST, SHELVES, Manifest, Ref, Shelf, local_refs, read_manifest
from monte_core.vault import sources as stored
from monte_core.vault.tombstones import is_deleted
from monte_core.vault.weights import fetching


def matching(name: str, refs: Sequence[Ref]) -> list[Ref]:
    """Every version that `NAME` or `NAME@N` names, oldest first."""
    return sorted({ref for ref in refs if name in (ref.name, str(ref))}, key=lambda ref: ref.version)


def not_found(name: str, known: Sequence[Ref], shelves: Sequence[Shelf]) -> Refusal:
    noun = " or ".join(shelf.removesuffix("s") for shelf in shelves)
    names = [str(ref) if "@" in name else ref.name for ref in known if ref.shelf in shelves]
    fix = nearest(name, names) if names else f"{Ref(shelves[0], name, 0).command} add --help"
    return Refusal("E_NOT_FOUND", f"no {noun} is named {name!r}", fix)


def resolve(site: Site, name: str, shelves: Sequence[Shelf] = SHELVES) -> Ref:
    """A bare name is the newest version that this machine or the Vault knows."""
    known = [ref for ref in local_refs(site.root) if ref.shelf in shelves]
    if "@" not in name or not matching(name, known):
        try:
            with fetching(name):
                known += [ref for ref in stored.stored_refs(site.vault) if ref.shelf in shelves]
        except Refusal as refusal:
            if not matching(name, known) or refusal.code == "E_CORRUPT_STATE":
                raise
    known = [ref for ref in known if not is_deleted(site.root, ref)]
    if not (found := matching(name, known)):
        raise not_found(name, known, shelves)
    return found[-1]


def installed(site: Site, ref: Ref, drift: Code) -> Manifest:
    """The manifest of a version, which is fetched if it is not here. `drift` is the code for a damaged environment."""
    if not (site.root / ref.key).exists():
        with fetching(str(ref)):
            return stored.install(site.vault, ref)
    try:
        return read_manifest(site.root, ref)
    except Refusal as refusal:
        if refusal.fix == "upgrade monte":
            raise
        raise _drifted(ref, refusal.cause, drift) from refusal


def require_intact(site: Site, manifest: Manifest, drift: Code) -> Manifest:
    changes = differences(site.root / manifest.ref.key, manifest.files, site.ledger.index, ignore=MANIFEST)
    if manifest.grader is None:
        # A trainer may leave an index beside the rows. Beside a grader, a new file could change a grade.
        changes = [change for change in changes if change.startswith(f"{manifest.rows_file} ")]
    if changes:
        raise _drifted(manifest.ref, ", ".join(changes[:3]), drift)
    return manifest


def intact(site: Site, ref: Ref, drift: Code) -> Manifest:
    return require_intact(site, installed(site, ref, drift), drift)


def _drifted(ref: Ref, how: str, drift: Code) -> Refusal:
    code: Code = drift if ref.shelf == "environments" else "E_CORRUPT_STATE"
    return Refusal(code, f"{ref} no longer matches its manifest: {how}", f"{ref.command} install {ref} --force")


def rows_path(site: Site, manifest: Manifest) -> Path:
    return site.root / manifest.ref.key / manifest.rows_file


def frozen_rows(site: Site, manifest: Manifest) -> Iterator[Json]:
    with rows_path(site, manifest).open("rb") as lines:
        yield from map(json.loads, lines)


def frozen_tasks(site: Site, manifest: Manifest) -> Iterator[Task]:
    return map(Task.from_row, frozen_rows(site, manifest))
