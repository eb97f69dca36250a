"""Bringing a box's results home. With a folder Vault, the laptop is the only way in and out."""

from collections.abc import Iterator
from pathlib import Path

from monte_core.api import Json, Refusal
from monte_core.boxes.records import Box, read_box
from monte_core.context import Context
from monte_core.ledger.locks import is_held
from monte_core.remote.link import Link, is_carried, linked
from monte_core.remote.objects import Sizes, check_output, in_order, whole_in_vault
from monte_core.results.open_experiment import try_sync
from monte_core.vault import claims
from monte_core.vault import keys as vault_keys
from monte_core.vault.sync import sync_experiment

_BATCH_BYTES = 64 * 2**20
_BATCH_FILES = 200
_IN_PASSING = 256 * 2**20
"""A command that only looks carries no more weights than this."""


def carry_in(link: Link, objects: Sizes) -> None:
    missing = link.call("lacks", keys=list(objects)) if objects else []
    for keys in _batches(link.context, f"sending to {link.box.name}", {key: objects[key] for key in missing}):
        files = [link.spool / str(number) for number in range(len(keys))]
        for key, file in zip(keys, files, strict=True):
            link.context.vault.storage.download(key, file)
        link.call("put", files, keys=keys)
        _remove(files)


def _carry_out(link: Link, objects: Sizes) -> None:
    for keys in _batches(link.context, f"fetching from {link.box.name}", objects):
        _, files = link.fetch("get", keys=keys)
        for key, file in zip(keys, files, strict=True):
            check_output(key, file, f"{key} from box {link.box.name}")
            link.context.vault.storage.upload(key, file, link=True)
        _remove(files)


def _remove(files: list[Path]) -> None:
    for file in files:
        file.unlink()


def _batches(context: Context, what: str, objects: Sizes) -> Iterator[list[str]]:
    """Each is stored before the next moves, so a dropped connection costs one at most."""
    batches: list[list[str]] = []
    for key in in_order(objects):
        if not batches or len(batches[-1]) == _BATCH_FILES or sum(map(objects.__getitem__, batches[-1])) > _BATCH_BYTES:
            batches.append([])
        batches[-1].append(key)
    if sum(objects.values()) < _BATCH_BYTES:
        yield from batches
        return
    with context.console.progress(what, sum(objects.values()) // 2**20, "MiB") as advance:
        moved = 0
        for batch in batches:
            yield batch
            advance((moved := moved + sum(objects[key] for key in batch)) // 2**20)


def settle_tickets(link: Link, tickets: list[Json]) -> None:
    """Try each in this Vault, and give the box whichever ticket then stands."""
    for ticket in tickets:
        key, data = ticket["key"], ticket["text"].encode()
        claims.check(data, key, f"the ticket from box {link.box.name}")
        link.context.vault.storage.create(key, data)
        carry_in(link, {key: len(data)})


def collect(link: Link, *, everything: bool) -> Json:
    """Save what the box has made and sync it here. Returns the box's report."""
    context, box = link.context, link.box
    # A marker whose lock is held belongs to a job that is still being submitted.
    pending = {marker: name for marker, name in box.pending().items() if not is_held(marker)}
    before = link.call("report", tag=box.record.tag)
    if is_carried(context):
        settle_tickets(link, link.call("tickets"))
        carry_in(link, context.vault.storage.list("tombstones/"))
    experiments = [found for found in link.call("save") if context.ledger.has(found["name"])]
    for found in experiments if is_carried(context) else ():
        _carry_home(link, found, everything=everything)
    for name in sorted({*box.pending().values(), *(found["name"] for found in experiments)}):
        if refusal := try_sync(context, name):
            context.console.warn(f"not synced from the Vault: {refusal.cause} (monte sync {name})")
            pending = {}
    report: Json = link.call("report", tag=box.record.tag)
    unfinished = {*before["jobs"], *report["jobs"], *report.pop("unsaved")}
    for marker, name in pending.items():
        if name not in unfinished:
            marker.unlink(missing_ok=True)
    return report


def _carry_home(link: Link, found: Json, *, everything: bool) -> None:
    context, name = link.context, found["name"]
    experiment = context.ledger.experiment(name)
    if experiment.id != found["id"]:
        return
    # This refuses a Vault whose disk is not mounted, before anything is written in its place.
    sync_experiment(context.vault, name)
    stored = context.vault.storage.list(prefix := vault_keys.records(experiment.id))
    wanted = {key: size for key, size in found["objects"].items() if key.startswith(prefix) and key not in stored}
    heavy = {key: wanted.pop(key) for key in found["weights"] if key in wanted}
    _carry_out(link, wanted)
    sync_experiment(context.vault, name)
    if everything or sum(heavy.values()) <= _IN_PASSING:
        _carry_out(link, heavy)
    else:
        context.console.warn(f"weights of {name} exist only on box {link.box.name} (monte sync {name})")
    link.call("mark_saved", experiment=name, runs=whole_in_vault(context, context.ledger.history(name)))


def catch_up(context: Context, box: Box, *, everything: bool) -> None:
    """Collect if the box can be reached. Otherwise the Vault may still have news of it."""
    try:
        if box.state != "ended":
            with linked(context, box, "E_REMOTE") as link:
                collect(link, everything=everything)
            return
    except Refusal as refusal:
        if (box := read_box(box.home)).state != "ended":
            context.console.warn(f"no news from box {box.name}: {refusal.cause} ({refusal.fix})")
    for marker, name in box.pending().items():
        if not try_sync(context, name) and box.state == "ended":
            marker.unlink(missing_ok=True)
