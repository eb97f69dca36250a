"""The files that a serving stack makes of models. Each is made once, and kept by the hash of the weights."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from monte_core.api import CanConvert, Refusal, ServingStack
from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import Experiment, File, Files, hash_bytes, hash_json
from monte_core.hosting.concurrency import blocking
from monte_core.hosting.host import RunHost
from monte_core.ledger.encoding import read_record, write_record
from monte_core.ledger.files import link_files, names_in, place_folder, remove_folder
from monte_core.ledger.hashing import hash_folder, remember
from monte_core.vault import keys
from monte_core.vault.weights import fetching, is_stored, listing, push

_RECORD = "file.json"
_FULL_BELOW = 2**20


class Servable(NamedTuple):
    folder: Path
    converted: Files
    """The file in it that the stack has made, if it makes one."""


def servable(stack: ServingStack, model: Path, weights: str, host: RunHost, *, template: str | None = None) -> Servable:
    """Return what a stack's `serve` is given for a model. `template` is one that replaces that of the `weights`."""
    if not isinstance(stack, CanConvert):
        return Servable(model, {})
    conversion, context = stack.conversion(host), host.context
    name = conversion.file
    folder = cache_of(context, weights) / hash_json([name, conversion.recipe, template])[7:23]
    if not (files := _intact(context, folder, name)):
        remove_folder(folder)
        host.say(f"making {name}")
        with blocking():
            files = _convert(stack, model, folder, name, host)
    return beside(model, folder, files, host)


def beside(model: Path, cache: Path, files: Files, host: RunHost) -> Servable:
    """Put a converted file beside its model's own, all as links."""
    [name] = files
    link_files(model, linked := host.scratch(), but=name)
    (linked / name).symlink_to(cache / name)
    return Servable(linked, files)


def ensure_converted(context: Context, experiment: Experiment, weights: str, files: Files) -> Path:
    """Return a folder that holds the very file which a ticket pins, fetched from the Vault if need be."""
    [(name, file)], cache = files.items(), cache_of(context, weights)
    for folder in (cache / one for one in names_in(cache)):
        if _intact(context, folder, name) == files:
            return folder
    remove_folder(folder := cache / file.hash[7:23])
    try:
        with fetching(name):
            context.vault.get_files(keys.experiment_files(experiment), files, folder)
    except FileNotFoundError as error:
        cause = f"the {name} that the claim scored is neither here nor in the Vault"
        raise Refusal("E_NOT_FOUND", cause, f"where it was claimed, monte push {experiment.name}") from error
    write_record(folder / _RECORD, file)
    remember(folder, files, context.ledger.index)
    return folder


def push_converted(context: Context, experiment: Experiment, weights: str, files: Files) -> int:
    """Send the file that a ticket pins to the Vault, unless it is there. Returns how many were sent."""
    if is_stored(experiment, files, listing(context.vault, experiment)):
        return 0
    with blocking():
        return push(context.vault, experiment, ensure_converted(context, experiment, weights, files), files, link=True)


def cache_of(context: Context, weights: str) -> Path:
    return context.root / "converted" / hash_bytes(weights.encode())[7:39]


def caches(context: Context, history: History, *, but: Collection[str] = ()) -> list[Path]:
    """List the folders that hold files made of an experiment's models, apart from the weights in `but`."""
    weights = {model.weights for model in history.models} | {one.weights for one in history.checkpoints.values()}
    return [folder for one in weights.difference(but) if (folder := cache_of(context, one)).is_dir()]


def _intact(context: Context, folder: Path, name: str) -> Files:
    """Return a cached file, unless it is absent or has changed."""
    try:
        files = {name: read_record(folder / _RECORD, File)}
        return files if hash_folder(folder, context.ledger.index, files) == files else {}
    except (Refusal, FileNotFoundError):
        return {}


def _convert(stack: CanConvert, model: Path, folder: Path, name: str, host: RunHost) -> Files:
    # In the host's scratch space, which is cleared even after a kill.
    work = host.scratch()
    try:
        (draft := work / "draft").mkdir()
        try:
            stack.convert(model, draft / name, host)
        except Refusal as refusal:
            if shutil.disk_usage(work).free >= _FULL_BELOW:
                raise
            cause = f"the disk of {host.context.root} filled up while {name} was being made"
            raise Refusal("E_PREFLIGHT", cause, "free some space and run it again") from refusal
        (whole := work / "whole").mkdir()
        (draft / name).rename(whole / name)
        files = hash_folder(whole, None)
        write_record(whole / _RECORD, files[name])
        if placed := _intact(host.context, folder, name):  # By another command, meanwhile.
            return placed
        place_folder(whole, folder)
        remember(folder, files, host.context.ledger.index)
        return files
    finally:
        shutil.rmtree(work, ignore_errors=True)
