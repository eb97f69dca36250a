"""What a node checks, and how it starts its part of a job."""

from __future__ import annotations

import json
import os
import shutil
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

CHECKED, SECRETS = "checked", "secrets.json"
REFUSED, NO_GRADER, NO_NODES = "cannot start: ", "cannot reach the grader", "were not free"


def read_job(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "job.json").read_text()))


def write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)


def problem(job: dict[str, Any]) -> str | None:
    """Why this node cannot take part in the job, or None if it can."""
    node = f"node {socket.gethostname()}"
    if not os.access(job["folder"], os.W_OK):
        return f"{node} cannot write to {job['folder']} as user {os.getuid()}"
    for path in map(Path, job["paths"]):
        # A hub snapshot's files are links, which may lead off the shared disk.
        for needed in (path, *(path.glob("*") if os.access(path, os.R_OK) else ())):
            if not os.access(needed, os.R_OK):
                return f"{node} cannot read {needed}"
    if job["cwd"] and not Path(job["cwd"]).is_dir():
        return f"{node} has no folder {job['cwd']}"
    program = job["argv"][0]
    located = Path(working_folder(job), program).absolute() if "/" in program else program
    if not shutil.which(str(located), path=job["env"].get("PATH")):
        return f"{node} has no program {program}"
    if job["grader_url"]:
        url = urlsplit(job["grader_url"])
        try:
            socket.create_connection((url.hostname, url.port or 80), timeout=10).close()
        except OSError as error:
            return f"{node} {NO_GRADER} at {url.netloc}: {error}"
    return None


def working_folder(job: dict[str, Any]) -> str:
    return str(job["cwd"] or (job["submitted_from"] if os.access(job["submitted_from"], os.X_OK) else "."))


def environment(job: dict[str, Any], rank: int, address: str, port: int) -> dict[str, str]:
    group = {"NNODES": job["nodes"], "NODE_RANK": rank, "MASTER_ADDR": address, "MASTER_PORT": port}
    return {**os.environ, **job["env"], **{name: str(value) for name, value in group.items() if job["per_node"]}}


def spare_port(address: str) -> int:
    with socket.create_server((address, 0)) as server:
        return int(server.getsockname()[1])
