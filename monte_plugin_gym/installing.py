"""What the installs of Gym and vLLM share: each builds a virtual environment in its stack's folder."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from monte_core.api import Host, Refusal


@contextlib.contextmanager
def building(folder: Path) -> Iterator[None]:
    """Empty a folder, and remove it if the block fails. A virtual environment cannot be moved, so it is built there."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def succeeds(argv: Sequence[object], host: Host, env: Mapping[str, str], folder: Path) -> bool:
    with host.spawn([str(word) for word in argv], env=env, cwd=folder) as process:
        return process.wait() == 0


def venv_commands(venv: Path, python: str) -> list[list[object]]:
    """List the commands that can make a virtual environment on an interpreter, best first."""
    uv = shutil.which("uv")
    by_uv: list[list[object]] = [[uv, "venv", "--no-project", "--clear", "--python", python, venv]] if uv else []
    return [*by_uv, [python, "-m", "venv", "--clear", venv]]


def pip_install(python: Path) -> list[object]:
    uv = shutil.which("uv")
    return [uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install"]


def find_python(python: str, fix: str) -> tuple[str, tuple[int, ...]]:
    """Return the path and the version of an interpreter that the user named."""
    path = str(Path(shutil.which(python) or python).absolute())
    try:
        argv = [path, "-c", "import sys; print(*sys.version_info[:3])"]
        return path, tuple(map(int, subprocess.run(argv, capture_output=True, timeout=60, check=True).stdout.split()))
    except (OSError, subprocess.SubprocessError, ValueError) as error:
        raise Refusal("E_REFUSAL", f"{python} is not a Python that runs", fix) from error
