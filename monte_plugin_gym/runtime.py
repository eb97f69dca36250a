"""Gym's own interpreter: installing it, and running the scripts of `inside/` in it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import attrs

from monte_core.api import Host, Json, NotInstalled, Refusal
from monte_plugin_gym.installing import building, find_python, pip_install, succeeds, venv_commands

# The scripts use Gym's internal launch mechanism, so they hold for this version only.
GYM_VERSION = "0.7.0"
_OLDEST_PYTHON = (3, 13, 14)
_PYTHON_RANGE = ">=3.13.14,<3.14"
_GIVE_PYTHON = "monte stack install gym --python PATH, with Python 3.13.14 or later"
_SWITCHES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NEMO_GYM_EXTRA_ROOTS": "",
    "NEMO_GYM_OTEL_ENABLED": "0",
    # Compiling Gym's imports each time would more than double a start.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONHOME": "",
    "PYTHONPATH": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


@attrs.frozen
class Runtime:
    folder: Path

    @classmethod
    def find(cls, host: Host) -> "Runtime":
        runtime = cls(host.stack_folder("gym"))
        if not runtime.complete:
            cause = f"NeMo Gym {GYM_VERSION} is not installed here"
            raise NotInstalled("E_REFUSAL", cause, "monte stack install gym", stack="gym")
        return runtime

    @property
    def python(self) -> Path:
        return self.folder / "venv/bin/python"

    @property
    def marker(self) -> Path:
        """The file that marks a finished install. It is written last."""
        return self.folder / f"nemo-gym-{GYM_VERSION}.installed"

    @property
    def complete(self) -> bool:
        return self.marker.exists() and self.python.exists()

    @property
    def builtins(self) -> Path:
        """The folder where Gym's wheel puts its benchmarks and servers: site-packages."""
        return next(self.folder.glob("venv/lib/python*/site-packages"))

    def pip_command(self, requirement_files: Iterable[Path]) -> str:
        """The command that installs what the files require. The user runs it: a run never uses the network."""
        return shlex.join([str(self.python), "-m", "pip", "install", *(requirements(requirement_files) or ["PACKAGE"])])

    def spawn(
        self, script: str, job: Json, host: Host, *, cwd: Path, env: Mapping[str, str]
    ) -> AbstractContextManager["subprocess.Popen[bytes]"]:
        """Run a script in the Gym root `cwd`. It reads `job` from its argument."""
        path = host.scratch() / "job.json"
        path.write_text(json.dumps(job))
        argv = [str(self.python), "-P", str(Path(__file__).parent / "inside" / script), str(path)]
        search = os.pathsep.join([str(self.python.parent), *os.get_exec_path()])
        # Gym would move an unset HF_HOME into the working folder, and download everything again each time.
        hub = os.environ.get("HF_HOME") or str(Path.home() / ".cache/huggingface")
        return host.spawn(argv, cwd=cwd, env={**_SWITCHES, "PATH": search, "HF_HOME": hub, **env})


def requirements(files: Iterable[Path]) -> list[str]:
    """What servers' requirements.txt files ask for, besides Gym."""
    texts = (file.read_text(errors="replace") for file in files if file.exists())
    return sorted({line for text in texts for line in re.findall(r"(?m)^(?!nemo.gym)\w[^#\n]*(?<!\s)", text)})


def install(python: str | None, host: Host) -> None:
    runtime = Runtime(host.stack_folder("gym"))
    if python:
        python, version = find_python(python, _GIVE_PYTHON)
        if version < _OLDEST_PYTHON:
            raise Refusal("E_REFUSAL", f"Gym cannot run on Python {'.'.join(map(str, version))}", _GIVE_PYTHON)
    if runtime.complete:
        host.say(f"NeMo Gym {GYM_VERSION} is already installed; `monte stack remove gym` makes way for another")
        return
    with building(runtime.folder):
        _install(runtime, python, host)


def _install(runtime: Runtime, python: str | None, host: Host) -> None:
    def all_succeed(commands: list[list[object]]) -> bool:
        env = {**_SWITCHES, "UV_PYTHON_INSTALL_DIR": str(runtime.folder / "python")}
        return all(succeeds(argv, host, env, runtime.folder) for argv in commands)

    recipes = list(_venv_recipes(runtime.folder, python))
    if not recipes:
        raise Refusal("E_REFUSAL", "none of uv, micromamba and conda is on PATH to fetch a Python", _GIVE_PYTHON)
    host.say("creating Gym's interpreter")
    if not any(map(all_succeed, recipes)):
        raise Refusal("E_REFUSAL", f"no interpreter could be made for Gym: {host.tail()}", _GIVE_PYTHON)
    host.say(f"installing nemo-gym {GYM_VERSION} (about 1.2 GB)")
    pip = pip_install(runtime.python)
    imports = "import nemo_gym.cli.eval, nemo_gym.train_data_utils, responses_api_models.vllm_model.app"
    if not all_succeed([[*pip, f"nemo-gym=={GYM_VERSION}", "pip"], [runtime.python, "-c", imports]]):
        raise Refusal("E_REFUSAL", f"installing Gym failed: {host.tail()}", "monte stack install gym")
    runtime.marker.touch()


def _venv_recipes(folder: Path, python: str | None) -> Iterator[list[list[object]]]:
    """Ways to make the virtual environment, best first. uv may be unable to download a Python where conda can."""
    venv, prefix = folder / "venv", folder / "python"
    if python:
        yield from ([command] for command in venv_commands(venv, python))
        return
    if uv := shutil.which("uv"):
        yield [[uv, "venv", "--no-project", "--clear", "--python", _PYTHON_RANGE, venv]]
    for conda in filter(None, map(shutil.which, ("micromamba", "conda"))):
        yield [
            [conda, "create", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge", f"python{_PYTHON_RANGE}"],
            [prefix / "bin/python", "-m", "venv", "--clear", venv],
        ]
