"""Tickets and the record of which prompts each experiment used. Both outlive their experiment."""

import re

from monte_core.api import Refusal
from monte_core.evidence.records import Ticket, Usage
from monte_core.ledger.files import files_under, write_once
from monte_core.ledger.records import damaged, decode, encode
from monte_core.vault.objects import Vault

_PREFIX = "claims/"
_RECORD = re.compile(r"(\w+)/(usage|ticket-[12])\.json")


def write_usage(vault: Vault, usage: Usage) -> None:
    write_once(vault.ledger.claims_folder(usage.experiment_id) / "usage.json", encode(usage))


def write_ticket(vault: Vault, ticket: Ticket, name: str) -> None:
    """The Vault decides who has the claim, so it is written first."""
    path, data = f"{ticket.experiment_id}/ticket-{ticket.attempt}.json", encode(ticket)
    if not vault.create(_PREFIX + path, data):
        raise Refusal("E_REFUSAL", f"another machine has just taken the one claim of {name}", f"monte sync {name}")
    write_once(vault.ledger.root / _PREFIX / path, data)


def exchange(vault: Vault) -> tuple[int, int]:
    """Returns how many records were pushed and pulled."""
    folder = vault.ledger.root / _PREFIX
    stored = {path for key in vault.storage.list(_PREFIX) if _RECORD.fullmatch(path := key.removeprefix(_PREFIX))}
    local = {path for path in files_under(folder) if _RECORD.fullmatch(path)}
    for path in sorted(local - stored):
        data = (folder / path).read_bytes()
        check(data, path, folder / path)
        vault.storage.create(_PREFIX + path, data)
    for path in sorted(stored - local):
        data = vault.read(_PREFIX + path)
        check(data, path, vault.where(_PREFIX + path))
        write_once(folder / path, data)
    return len(local - stored), len(stored - local)


def check(data: bytes, path: str, where: object) -> None:
    record = decode(data, Usage, where) if path.endswith("usage.json") else decode(data, Ticket, where)
    if record.experiment_id != path.partition("/")[0]:
        raise damaged(where, "belongs to another experiment")
