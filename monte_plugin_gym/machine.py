"""What this machine offers vLLM."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

INSTALL_VLLM = "pip install '.[vllm]' in monte's checkout"


def vllm_program() -> str | None:
    return shutil.which("vllm", path=os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]))


def gpu_names() -> list[str]:
    """The models of the visible GPUs, in CUDA's order."""
    with _gpus() as (nvml, handles):
        return [nvml.nvmlDeviceGetName(handle) for handle in handles]


def gpu_processes() -> set[int]:
    with _gpus() as (nvml, handles), contextlib.suppress(nvml.NVMLError):
        return {user.pid for handle in handles for user in nvml.nvmlDeviceGetComputeRunningProcesses(handle)}
    return set()


@contextlib.contextmanager
def _gpus() -> Iterator[tuple[Any, list[Any]]]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield pynvml, []
        return
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            handles = [
                handle
                for entry in filter(None, map(str.strip, visible.split(",")))
                for index, handle in enumerate(handles)
                if entry == str(index) or pynvml.nvmlDeviceGetUUID(handle).startswith(entry)
            ]
        yield pynvml, handles
    finally:
        pynvml.nvmlShutdown()
