"""Deletions. A tombstone's key says what is deleted, and it is never removed, so nothing comes back."""

import attrs

from monte_core.ledger.files import files_under, write_once
from monte_core.ledger.manifests import Ref
from monte_core.ledger.records import decode, encode, now
from monte_core.ledger.store import check_paths
from monte_core.vault.objects import Vault

_PREFIX = "tombstones/"


@attrs.frozen(kw_only=True)
class Tombstone:
    target: str
    time: str


def experiment_target(experiment_id: str) -> str:
    return f"experiments/{experiment_id}"


def bury(vault: Vault, target: str) -> None:
    data = encode(Tombstone(target=target, time=now()))
    vault.storage.create(_PREFIX + target, data)
    write_once(vault.ledger.root / _PREFIX / target, data)


def exchange(vault: Vault) -> set[str]:
    """Give each side the other's tombstones, and return every target."""
    folder = vault.ledger.root / _PREFIX
    stored = {key.removeprefix(_PREFIX) for key in vault.storage.list(_PREFIX)}
    local = set(files_under(folder))
    for target in local - stored:
        vault.storage.create(_PREFIX + target, (folder / target).read_bytes())
    for target in stored - local:
        check_paths([target], vault.where(_PREFIX))
        data = vault.read(_PREFIX + target)
        decode(data, Tombstone, vault.where(_PREFIX + target))
        write_once(folder / target, data)
    return stored | local


def buried_refs(targets: set[str]) -> set[Ref]:
    return {ref for ref in map(Ref.parse, targets) if ref}
