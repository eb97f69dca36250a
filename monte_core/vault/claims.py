"""Tickets and the record of which prompts each experiment used. Both outlive their experiment.

A record's key in the Vault is also its path in the data root.
"""

from pathlib import Path

from monte_core.api import Refusal
from monte_core.evidence.records import Ticket, Usage
from monte_core.ledger.encoding import damaged, decode, encode
from monte_core.ledger.files import files_under, write_once
from monte_core.vault import keys
from monte_core.vault.objects import Vault


def write_usage(vault: Vault, usage: Usage) -> None:
    write_once(vault.ledger.usage_file(usage.experiment_id), encode(usage))


def write_ticket(vault: Vault, ticket: Ticket, name: str) -> None:
    """Spend the claim, or refuse if another machine has. The Vault decides, so it is written first."""
    key, data = keys.ticket(ticket), encode(ticket)
    if vault.before_ticket:
        vault.before_ticket(key, data)
    if not vault.create(key, data):
        raise Refusal("E_REFUSAL", f"another machine has just taken the one claim of {name}", f"monte sync {name}")
    write_once(vault.ledger.root / key, data)


def local_keys(root: Path) -> set[str]:
    return {keys.CLAIMS + path for path in files_under(root / keys.CLAIMS)}


def exchange(vault: Vault) -> tuple[int, int]:
    """Give each side the other's records, and return how many were pushed and pulled."""
    root = vault.ledger.root
    stored = set(filter(keys.parse_claim, vault.storage.list(keys.CLAIMS)))
    local = set(filter(keys.parse_claim, local_keys(root)))
    for key in sorted(local - stored):
        data = (root / key).read_bytes()
        check(data, key, root / key)
        vault.storage.create(key, data)
    for key in sorted(stored - local):
        data = vault.read(key)
        check(data, key, vault.where(key))
        write_once(root / key, data)
    return len(local - stored), len(stored - local)


def check(data: bytes, key: str, where: object) -> None:
    """Refuse a ticket or a usage that is damaged or under the wrong key."""
    experiment_id, is_ticket = keys.parse_claim(key) or (None, True)
    if (decode(data, Ticket, where) if is_ticket else decode(data, Usage, where)).experiment_id != experiment_id:
        raise damaged(where, "belongs to another experiment")
