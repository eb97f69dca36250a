"""Environments and datasets in the Vault: files first, then one create-only manifest that claims the number."""

from pathlib import Path

import attrs

from monte_core.api import Refusal
from monte_core.ledger.encoding import damaged, encode, new_id
from monte_core.ledger.files import place_folder, remove_folder, scratch_folder
from monte_core.ledger.hashing import differences
from monte_core.ledger.manifests import (
    MANIFEST,
    SHELVES,
    Manifest,
    Ref,
    Shelf,
    decode_manifest,
    local_refs,
    read_manifest,
)
from monte_core.vault import keys, tombstones
from monte_core.vault.objects import Vault, absent


def listed_refs(vault: Vault, name: str | None) -> set[Ref]:
    """List the versions that have a manifest in the Vault, deleted or not."""
    found = (key for shelf in SHELVES for key in vault.storage.list(keys.versions(shelf, name)))
    return {ref for ref in map(Ref.parse, found) if ref}


def stored_refs(vault: Vault, name: str | None = None) -> list[Ref]:
    return sorted(listed_refs(vault, name) - tombstones.deleted_refs(tombstones.exchange(vault)))


def stored_manifest(vault: Vault, ref: Ref) -> Manifest:
    return decode_manifest(vault.read(ref.key), ref, vault.where(ref.key))


def require_shelf(vault: Vault, name: str, shelf: Shelf) -> set[Ref]:
    """Refuse a name that the other shelf has, and return every version that has had it."""
    # Listed before the tombstones are, because a deletion writes its tombstone first.
    known = listed_refs(vault, name) | {ref for ref in local_refs(vault.ledger.root) if ref.name == name}
    deleted = {ref for ref in tombstones.deleted_refs(tombstones.exchange(vault)) if ref.name == name}
    if other := next((ref for ref in known - deleted if ref.shelf != shelf), None):
        raise Refusal("E_REFUSAL", f"the name {name} is taken by one of the {other.shelf}", "choose another --as")
    return known | deleted


def publish(vault: Vault, draft: Manifest, folder: Path) -> Manifest:
    """Give a frozen folder the next free number, in the Vault and then here."""
    taken = require_shelf(vault, draft.name, draft.ref.shelf)
    prefix = keys.source_files(draft.name)
    vault.put_files(prefix, folder, draft.files, vault.storage.list(prefix))
    manifest = attrs.evolve(draft, id=new_id(), version=max((ref.version for ref in taken), default=0) + 1)
    while not vault.create(manifest.ref.key, encode(manifest)):
        manifest = attrs.evolve(manifest, version=manifest.version + 1)
    (folder / MANIFEST).write_bytes(encode(manifest))
    _place(vault, folder, manifest.ref)
    return manifest


def install(vault: Vault, ref: Ref) -> Manifest:
    """Fetch a version, replacing any local copy only once the new one is verified."""
    data = vault.read(ref.key)
    manifest = decode_manifest(data, ref, vault.where(ref.key))
    with scratch_folder(vault.ledger.root / ref.shelf / ref.name) as folder:
        try:
            vault.get_files(keys.source_files(ref.name), manifest.files, folder)
        except FileNotFoundError as error:
            cause = f"the Vault lacks a file that the manifest of {ref} pins"
            raise Refusal("E_CORRUPT_STATE", cause, "run monte sync on a machine that has it") from error
        (folder / MANIFEST).write_bytes(data)
        _place(vault, folder, ref)
    return manifest


def _place(vault: Vault, folder: Path, ref: Ref) -> None:
    remove_folder(vault.ledger.root / ref.key)
    place_folder(folder, vault.ledger.root / ref.key)


def delete(vault: Vault, ref: Ref) -> None:
    folder = vault.ledger.root / ref.key
    local = (folder / MANIFEST).read_bytes() if (folder / MANIFEST).exists() else None
    tombstones.write_tombstone(vault, ref.key, vault.read_if_there(ref.key) or local)
    remove_folder(folder)
    _sweep(vault, ref)


def _sweep(vault: Vault, ref: Ref) -> None:
    """Remove a deleted version's objects. Its manifest goes last, so that any sync can finish the job."""
    if (data := vault.read_if_there(ref.key)) is None:
        return
    prefix = keys.source_files(ref.name)
    try:
        # Only this version's own files: others may belong to an add that has not written its manifest yet.
        own = decode_manifest(data, ref, vault.where(ref.key)).files
        kept = [stored_manifest(vault, other).files for other in stored_refs(vault, ref.name)]
    except Refusal as refusal:
        if refusal.code == "E_STORAGE":
            raise
        own, kept = {}, []  # With a manifest unreadable, no file is known to be spare.
    for file in set(own.values()).difference(*(files.values() for files in kept)):
        vault.storage.delete(keys.blob(prefix, file))
    vault.storage.delete(ref.key)


def sync(vault: Vault, deleted: set[str], pinned: set[Ref]) -> int:
    """Push the versions that the Vault lacks, and drop deleted ones that no experiment here pins."""
    root, pushed = vault.ledger.root, 0
    listed = listed_refs(vault, None)
    for ref in listed & tombstones.deleted_refs(deleted):
        _sweep(vault, ref)
    stored = vault.storage.list(keys.FILES)
    for ref in local_refs(root):
        if ref.key in deleted:
            if not tombstones.is_deleted(root, ref):
                warning = f"{ref} is not pushed: the Vault has deleted another {ref}; add it again to share it"
                vault.console.warn(warning)
            elif ref not in pinned:
                remove_folder(root / ref.key)
            continue
        manifest, prefix = read_manifest(root, ref), keys.source_files(ref.name)
        if ref in listed and stored_manifest(vault, ref).fingerprint != manifest.fingerprint:
            cause = f"{ref} here differs from {ref} in the Vault"
            raise Refusal("E_CORRUPT_STATE", cause, f"use another Vault, or {ref.command} install {ref} --force")
        if ref not in listed or absent(prefix, manifest.files, stored):
            if changes := differences(root / ref.key, manifest.files, vault.ledger.index, ignore=MANIFEST):
                raise damaged(ref, f"cannot be pushed: {changes[0]}")
            pushed += vault.put_files(prefix, root / ref.key, manifest.files, stored)
            pushed += vault.storage.create(ref.key, (root / ref.key / MANIFEST).read_bytes())
    return pushed
