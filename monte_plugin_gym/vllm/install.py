"""`monte stack install vllm`: vLLM pins its own torch and transformers, so it gets an environment of its own."""

import sys
from typing import NamedTuple

from monte_core.api import Host, Refusal
from monte_plugin_gym import machine
from monte_plugin_gym.installing import building, find_python, pip_install, succeeds, venv_commands


class Build(NamedTuple):
    cuda: int
    vllm: str
    transformers: str
    """vLLM allows later ones than it can import all its models with."""
    newest_python: tuple[int, int]


# PyPI has one build of each release. 0.19.1 is the last for CUDA 12.
BUILDS = (Build(13, "0.35.0", "5.25.1", (3, 14)), Build(12, "0.19.1", "5.5.4", (3, 13)))
_OLDEST_PYTHON = (3, 11)
_CLEAN = {"PYTHONHOME": "", "PYTHONPATH": "", "UV_PYTHON_DOWNLOADS": "never", "UV_COMPILE_BYTECODE": "1"}


def install(python: str | None, host: Host) -> None:
    folder, build = host.stack_folder("vllm"), _choose(host)
    marker = folder / machine.VLLM_MARKER
    if marker.exists() and (folder / "venv/bin/python").exists():
        # Another version would be another cohort, so only the user may change it.
        host.say(f"vLLM {marker.read_text()} is already installed; `monte stack remove vllm` makes way for another")
        return
    span = " to ".join(f"{major}.{minor}" for major, minor in (_OLDEST_PYTHON, build.newest_python))
    give_python = f"{machine.INSTALL_VLLM} --python PATH, with Python {span}"
    python, version = find_python(python or sys.executable, give_python)
    if not _OLDEST_PYTHON <= version[:2] <= build.newest_python:
        raise Refusal("E_REFUSAL", f"vLLM {build.vllm} cannot run on Python {version[0]}.{version[1]}", give_python)

    with building(folder):
        if not any(succeeds(argv, host, _CLEAN, folder) for argv in venv_commands(folder / "venv", python)):
            raise Refusal("E_REFUSAL", f"no environment could be made for vLLM: {host.tail()}", give_python)
        host.say(f"installing vLLM {build.vllm} for CUDA {build.cuda} (about 10 GB)")
        pins = f"vllm=={build.vllm}", f"transformers=={build.transformers}"
        if not succeeds([*pip_install(folder / "venv/bin/python"), *pins], host, _CLEAN, folder):
            raise Refusal("E_REFUSAL", f"installing vLLM failed: {host.tail()}", machine.INSTALL_VLLM)
        marker.write_text(build.vllm)


def _choose(host: Host) -> Build:
    if (cuda := machine.newest_cuda()) is None:
        host.warn(f"there is no NVIDIA driver here, so this is the build for CUDA {BUILDS[0].cuda}, from driver 580 on")
        return BUILDS[0]
    if build := next((one for one in BUILDS if one.cuda <= cuda), None):
        return build
    cause = f"the NVIDIA driver runs only CUDA {cuda}, and vLLM needs {BUILDS[-1].cuda}"
    raise Refusal("E_REFUSAL", cause, "update the driver, to 580 or later if you can")
