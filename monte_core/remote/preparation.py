"""Giving a box the laptop's monte and plugins. Every step can be repeated after a failure."""

import inspect
import json
import sys
import tempfile
import time
from collections.abc import Iterable

import attrs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from monte_core.api import Json, Refusal, nearest
from monte_core.boxes import watchdog
from monte_core.boxes.connection import Connection
from monte_core.boxes.records import Box, Installed
from monte_core.context import Context
from monte_core.evidence.records import hash_json
from monte_core.remote import installer
from monte_core.remote.link import talking
from monte_core.remote.release import Release, current_release, known_extras
from monte_core.vault.objects import scheme_of

ARMING = 300.0
"""Seconds after SSH first answers within which the watchdog must be running and able to see its machine."""
_EXTRA_OF = {"gs": "gcs"}


def check_stacks(context: Context, stacks: Iterable[str]) -> None:
    known = known_extras() | {entry.plugin.name for entry in context.registry.of_kind()}
    for stack in stacks:
        if stack not in known:
            raise Refusal("E_NOT_FOUND", f"no stack is named {stack!r}", nearest(stack, known))


def prepare(
    context: Context, box: Box, connection: Connection, *, also: Iterable[str] = (), verify: bool = False
) -> Installed:
    """Ship what has changed. `also` names further extras; with `verify`, the record of the last time is not trusted."""
    setup, before = box.setup, box.installed
    wanted = (*setup.stacks, *also, scheme_of(context.vault.url))
    release = current_release(_EXTRA_OF.get(name, name) for name in wanted)
    fingerprint = hash_json([release.id, release.required, setup.python, list(setup.stacks)])
    if before and before.fingerprint == fingerprint and not verify:
        return before
    context.console.say(f"installing monte and its plugins on box {box.name}")
    found = _install(box, connection, release)
    _require_dependencies(box, connection, release, found["versions"])
    installed = Installed(
        fingerprint="",
        release=found["release"],
        folder=found["folder"],
        scripts=found["scripts"],
        machine="",
    )
    with talking(context, box, connection, installed) as link:
        machine = link.call("machine")
        # Another data root means that the folder was wiped, stacks and all.
        kept = before.stacks if before and before.machine == machine else ()
        installed = attrs.evolve(installed, machine=machine, stacks=kept)
        for stack in setup.stacks:
            if stack not in installed.stacks:
                box.note(installed)
                link.call("install_stack", name=stack)
                installed = attrs.evolve(installed, stacks=(*installed.stacks, stack))
    box.note(installed := attrs.evolve(installed, fingerprint=fingerprint))
    return installed


def _install(box: Box, connection: Connection, release: Release) -> Json:
    python = box.setup.python
    order = {
        "folder": box.record.folder,
        "release": hash_json([release.id, python]).removeprefix("sha256:")[:20],
        "python": python,
        "version": "{}.{}".format(*sys.version_info),
        "abi": release.abi,
        "pinned": release.pinned,
        "required": release.required,
    }
    with tempfile.TemporaryFile() as upload:
        upload.write(json.dumps(order).encode() + b"\n")
        release.pack(upload)
        upload.seek(0)
        argv = ["python3", "-I", "-c", inspect.getsource(installer)]
        return dict(_last_line(connection.run("install monte", argv, upload, patience=1800)))


def _require_dependencies(box: Box, connection: Connection, release: Release, versions: dict[str, str]) -> None:
    present = {canonicalize_name(name): version for name, version in versions.items()}
    missing = [
        str(need)
        for need in map(Requirement, release.required)
        if (version := present.get(canonicalize_name(need.name))) is None or not need.specifier.contains(version, True)
    ]
    if missing and box.setup.python:
        cause = f"box {box.name} cannot serve monte: {box.setup.python} lacks {', '.join(missing)}"
        raise Refusal(
            connection.code, cause, f"install them there, or let monte do it: monte box up {box.name} --python ''"
        )


def unarmed_because(box: Box, connection: Connection) -> str | None:
    """Wait for the watchdog to prove that it could end its machine."""
    source = inspect.getsource(watchdog).partition('\nif __name__ == "__main__"')[0]
    argv = ["python3", "-I", "-c", f"{source}\nprint('\\n' + json.dumps(state_of(sys.argv[1])))", box.record.tag]
    deadline, pause = time.monotonic() + ARMING, 0.05
    while not ((state := _last_line(connection.run("find the watchdog", argv))) and state["armed"]):
        if time.monotonic() > deadline:
            return f"cannot reach the provider: {state['problem']}" if state else "did not start"
        time.sleep(pause := min(pause * 2, 5))
    return None


def _last_line(output: str) -> Json:
    """Whatever a login script prints comes first."""
    found: Json = json.loads(output.splitlines()[-1])
    return found
