"""What this machine offers vLLM."""

import os
import shutil
import sys
from pathlib import Path

from monte_core.api import visible_gpus

INSTALL_VLLM = "pip install '.[vllm]' in monte's checkout"


def vllm_program() -> str | None:
    return shutil.which("vllm", path=os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]))


def gpu_names() -> list[str]:
    return [gpu.name for gpu in visible_gpus() or []]


def gpu_processes() -> set[int]:
    return {pid for gpu in visible_gpus() or [] for pid in gpu.pids}
