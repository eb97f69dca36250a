"""What every launcher here needs: a name, the user's variables, mounts and a client program."""

import os
import subprocess
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from monte_core.api import Json, Refusal

CLIENT_TIMEOUT = 120


def new_handle(folder: Path) -> Json:
    """A handle with a new job name, chosen here so that the job can be found if monte dies while submitting it."""
    return {"name": f"monte-{uuid.uuid4().hex[:16]}", "folder": str(folder)}


def named_variables(pass_env: Sequence[str]) -> dict[str, str]:
    if absent := [name for name in pass_env if name not in os.environ]:
        raise Refusal("E_PREFLIGHT", f"pass_env names {', '.join(absent)}, which is not set", f"export {absent[0]}=...")
    return {name: os.environ[name] for name in pass_env}


def mounts(paths: Iterable[Path]) -> list[Path]:
    """The fewest paths that show a container all of `paths`. A hub snapshot is only links into another folder."""
    wanted = set()
    for path in paths:
        wanted.add(path)
        # No deeper, where a checkout's virtual environment links to this machine's own programs.
        inside = (*path.glob("*"), *path.glob("*/*"))
        wanted.update(link.resolve() for link in inside if link.is_symlink() and link.exists())
    return sorted(path for path in wanted if wanted.isdisjoint(path.parents))


def note(handle: Json, text: str) -> None:
    with Path(handle["folder"], "log.txt").open("a") as log:
        print(text, file=log)


def run_client(
    *argv: str, fix: str, env: Mapping[str, str] | None = None, timeout: float | None = CLIENT_TIMEOUT
) -> str:
    """Run a client such as `docker` or `squeue`, and return its output."""
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)
    except FileNotFoundError as error:
        raise Refusal("E_PREFLIGHT", f"{argv[0]} is not on PATH", fix) from error
    except subprocess.TimeoutExpired as error:
        raise Refusal("E_PREFLIGHT", f"{argv[0]} gave no answer in {timeout} s", fix) from error
    if done.returncode:
        raise Refusal("E_PREFLIGHT", f"{argv[0]} failed: {done.stderr[-400:]}", fix)
    return done.stdout.strip()
