"""llama.cpp's programs: where they are, which build they are, and what they run on."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import attrs

from monte_core.api import Host, NotInstalled, Refusal
from monte_plugin_local.llama_cpp import CONDA_MARKER, INSTALL, NAME

_NAMES = ("llama-server", "llama-quantize")
_SETTING = re.compile(r"LLAMA_|GGML_(?!BACKEND_PATH$|\w+_VISIBLE_DEVICES$)")
# BLAS libraries are listed as devices too, without memory.
_GPU = re.compile(r"(?m)^\s+([A-Za-z]+)\d*: (.+) \([1-9]\d* MiB")


def conda_prefix(host: Host) -> Path:
    return conda_marker(host).parent


def conda_marker(host: Host) -> Path:
    return host.stack_folder(NAME) / CONDA_MARKER


@attrs.frozen
class Programs:
    folder: Path

    @classmethod
    def find(cls, host: Host) -> "Programs":
        """Take both programs from one folder, since only the server can say which build it is."""
        own = [conda_prefix(host) / "bin"] if conda_marker(host).exists() else []
        for folder in (*map(Path, os.get_exec_path()), *own):
            if all(shutil.which(name, path=folder) for name in _NAMES):
                return cls(folder.absolute())
        raise NotInstalled("E_REFUSAL", f"no folder on PATH holds {' and '.join(_NAMES)}", INSTALL, stack=NAME)

    def argv(self, name: str, *arguments: object) -> list[str]:
        """Return a command that none of the user's variables or configuration files for llama.cpp reaches."""
        unset = [word for variable in os.environ if _SETTING.match(variable) for word in ("-u", variable)]
        return ["/usr/bin/env", *unset, f"XDG_CONFIG_HOME={os.devnull}", str(self.folder / name), *map(str, arguments)]

    def build(self) -> str:
        if found := re.search(r"(?m)^version: (.+)", self._ask("--version")):
            return found[1].strip()
        raise self._silent("--version")

    def gpus(self) -> list[tuple[str, str]]:
        """List the backend and the model of each GPU that the server would use."""
        return _GPU.findall(self._ask("--list-devices").partition("Available devices:")[2])

    def _ask(self, flag: str) -> str:
        try:
            argv = self.argv("llama-server", flag)
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            raise self._silent(flag) from error
        return (done.stderr + done.stdout).decode(errors="replace")

    def _silent(self, flag: str) -> Refusal:
        server = self.folder / "llama-server"
        return Refusal("E_SERVING", f"{server} does not answer {flag}", f"run `{server} {flag}`, or get a newer build")
