"""Ends a rented box that is idle or has reached its lifetime.

It runs as root from the first boot, before monte is installed, so it needs only the standard library of Python 3.8.
It only reads the box's folder, and runs nothing from there. So it repeats some of `RunFolder`'s names.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

AGENT = "monte_core.remote.agent"


def only_here(folder: Path) -> list[str]:
    """List as `EXPERIMENT/RUN` the box's own runs whose answers or weights are not known to be in the Vault."""
    return sorted(
        f"{run.parent.parent.name}/{run.name}"
        for run in folder.glob("data/experiments/*/runs/*")
        if not (folder / "saved" / run.name).exists()
        and not _synced_from_elsewhere(folder, run)
        and any(files for part in ("results", "checkpoints") for _, _, files in os.walk(run / part))
    )


def _synced_from_elsewhere(folder: Path, run: Path) -> bool:
    try:
        machine = json.loads((folder / "data/machine.json").read_bytes())["id"]
        return bool(json.loads((run / "started.json").read_bytes())["machine"] != machine)
    except (OSError, ValueError, KeyError):
        return False


def working(folder: Path) -> bool:
    """Say whether a process has one of the box's lock files open, as every job and run does while it lives."""
    inside = f"{folder.resolve()}/"
    for process in _processes():
        with contextlib.suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    target = os.readlink(descriptor)  # noqa: PTH115 (Python 3.8)
                    if target.startswith(inside) and target.endswith("lock"):
                        return True
    return False


def logged_in(port: int) -> bool:
    """Say whether an SSH session is open, with or without a terminal. A look at the box's status does not count."""
    for process in _processes():
        with contextlib.suppress(OSError, IndexError):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
            if not Path("/proc", parent, "comm").read_bytes().startswith(b"sshd"):
                continue
            variables = (process / "environ").read_bytes().split(b"\0")
            ours = any(line.startswith(b"SSH_CONNECTION=") and line.endswith(b" %d" % port) for line in variables)
            if ours and AGENT.encode() not in (process / "cmdline").read_bytes():
                return True
    return False


def last_worked(folder: Path) -> float:
    """Return when the box last worked, which covers work that began and ended between two looks."""
    try:
        return (folder / "work.lock").stat().st_mtime
    except OSError:
        return 0


def state_of(tag: str) -> dict[str, Any] | None:
    """Return what the running watchdog of this box last saw."""
    for process in _processes():
        with contextlib.suppress(OSError, ValueError):
            *_, script, argument, _ = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            if argument == tag and script.endswith("/watchdog.py"):
                return dict(json.loads(Path(script).with_name("state.json").read_text()))
    return None


def _processes() -> Iterator[Path]:
    return Path("/proc").glob("[0-9]*")


def _terminator(home: Path, *arguments: str) -> str | None:
    """Run the provider's terminator, and return why it failed, or None."""
    try:
        done = subprocess.run([home / "terminate", *arguments], capture_output=True, timeout=600, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr.decode(errors="replace").strip()[-300:] or "it failed" if done.returncode else None


def _look(settings: dict[str, Any], state: dict[str, Any]) -> str | None:
    """Update `state`, and give the reason to end the box, if there is one."""
    now = time.time()
    if now >= state["ends_at"]:
        return "its lifetime is over"
    folder = Path(settings["folder"]).expanduser()
    if working(folder) or logged_in(settings["port"]):
        state["active_at"] = now
    state["active_at"] = max(state["active_at"], min(last_worked(folder), now))
    if now - state["active_at"] >= settings["idle"] and not only_here(folder):
        return "it is idle"
    return None


def watch(home: Path) -> None:
    settings = json.loads((home / "settings.json").read_text())
    state: dict[str, Any] = {"ends_at": time.time() + settings["lifetime"], "armed": False, "problem": None}
    with contextlib.suppress(OSError, ValueError, KeyError):
        # A restart or a reboot does not extend the lifetime.
        state["ends_at"] = json.loads((home / "state.json").read_text())["ends_at"]
    state["active_at"] = time.time()
    while True:
        reason = None
        # Neither a full disk nor an unreadable folder may stop the watch, or the box would bill for ever.
        with contextlib.suppress(Exception):
            reason = _look(settings, state)
        if reason:
            state["problem"] = _terminator(home)
            with contextlib.suppress(OSError):
                print(f"ending this box, since {reason}: {state['problem'] or 'accepted'}", flush=True)
        elif not state["armed"]:
            state["problem"] = _terminator(home, "check")
            state["armed"] = state["problem"] is None
        with contextlib.suppress(OSError):
            (home / "state.new").write_text(json.dumps(state))
            (home / "state.new").replace(home / "state.json")
        time.sleep(min(15, settings["idle"] / 8, settings["lifetime"] / 8))


if __name__ == "__main__":
    os.umask(0o022)
    watch(Path(sys.argv[0]).parent)
