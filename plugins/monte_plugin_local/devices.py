"""Which device to use. On a machine with only a CPU, finding out does not import torch."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import attrs

from monte_core.api import Refusal

DeviceName = Literal["auto", "cpu", "cuda", "mps"]
DtypeName = Literal["auto", "float32", "bfloat16"]


@attrs.frozen(kw_only=True)
class Device:
    name: str
    dtype: str
    model: str
    gpus: int = 0


def find_device(name: DeviceName, dtype: DtypeName) -> Device:
    found = [*(_accelerators() if name != "cpu" else []), Device(name="cpu", dtype="float32", model=_processor())]
    device = next((device for device in found if name in ("auto", device.name)), None)
    if device is None:
        raise Refusal("E_PREFLIGHT", f"torch finds no {name} device on this machine", "use device=auto")
    return device if dtype == "auto" else attrs.evolve(device, dtype=dtype)


def _accelerators() -> list[Device]:
    if not (sys.platform == "darwin" or shutil.which("nvidia-smi") or any(Path("/dev").glob("nvidia*"))):
        return []
    import torch

    if torch.cuda.is_available():
        dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
        return [Device(name="cuda", dtype=dtype, model=torch.cuda.get_device_name(), gpus=torch.cuda.device_count())]
    return [Device(name="mps", dtype="float32", model=_processor())] if torch.backends.mps.is_available() else []


def _processor() -> str:
    if platform.system() == "Darwin":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    facts = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for key, _, value in facts if key.strip() == "model name"), platform.machine())
