"""Where NeMo RL is. This differs between machines, so it comes from variables and is no part of a plan."""

import os
from pathlib import Path

from monte_core.api import user_path

IMAGE = "nvcr.io/nvidia/nemo-rl:v0.7.0"
HOW_TO_GET = "pass --launcher docker, ray or slurm, or set MONTE_NEMO_RL to a checkout of v0.7.0"


def own_checkout() -> Path | None:
    path = os.environ.get("MONTE_NEMO_RL")
    return user_path(path).absolute() if path else None


def checkout() -> Path:
    return own_checkout() or Path("/opt/nemo-rl")


def interpreter(*uv_flags: str) -> list[str]:
    python = os.environ.get("MONTE_NEMO_RL_PYTHON")
    return [python] if python else ["uv", "run", *uv_flags, "python"]


def absent() -> str | None:
    return None if (checkout() / "examples/run_sft.py").is_file() else f"there is no NeMo RL at {checkout()}"


def missing() -> str | None:
    return (cause := absent()) and f"{cause}: {HOW_TO_GET}"
