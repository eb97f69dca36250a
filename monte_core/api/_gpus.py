"""Who else is on this machine's GPUs."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import attrs

_BUSY_SHARE = 0.25


@attrs.frozen(kw_only=True)
class Gpu:
    index: int
    name: str
    pids: tuple[int, ...]
    used_share: float

    @property
    def occupied_by(self) -> str | None:
        if foreign := [str(pid) for pid in self.pids if pid != os.getpid()]:
            return f"process {', '.join(foreign)}"
        # In a container, the driver may list no process on a busy GPU.
        if not self.pids and self.used_share > _BUSY_SHARE:
            return f"an unseen process that holds {self.used_share:.0%} of its memory"
        return None


def visible_gpus() -> list[Gpu] | None:
    """List this machine's GPUs in the order of CUDA_VISIBLE_DEVICES, or return None when there is no driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    try:
        return list(_read(pynvml))
    finally:
        pynvml.nvmlShutdown()


def _read(nvml: Any) -> Iterator[Gpu]:
    handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(handles)))))
    for name in filter(None, map(str.strip, wanted.split(","))):
        for index, handle in enumerate(handles):
            if name == str(index) or (name.startswith("GPU-") and nvml.nvmlDeviceGetUUID(handle).startswith(name)):
                pids: tuple[int, ...] = ()
                share = 0.0
                with contextlib.suppress(nvml.NVMLError):
                    pids = tuple(process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle))
                    memory = nvml.nvmlDeviceGetMemoryInfo(handle)
                    share = memory.used / memory.total
                yield Gpu(index=index, name=nvml.nvmlDeviceGetName(handle), pids=pids, used_share=share)
