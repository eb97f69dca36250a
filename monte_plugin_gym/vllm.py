"""The `vllm` serving stack: one server for each model."""

import asyncio
import contextlib
import os
import subprocess
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import attrs
from attrs.validators import ge, gt, le, optional

from monte_core.api import Chat, Host, Json, NotInstalled, Refusal, StackInfo, child_chat, free_port
from monte_plugin_gym import machine

_SWITCHES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_API_KEY": "",
    # Without it, vLLM finds its own address by routing towards a public DNS server.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
_RELEASE_SECONDS = 30


@attrs.frozen(kw_only=True)
class Vllm:
    # Never `auto`, which would run a bfloat16 base model and its float32 checkpoint differently.
    dtype: Literal["bfloat16", "float16", "float32"] = "bfloat16"
    max_model_len: int | None = attrs.field(default=None, validator=optional(ge(1)))
    tensor_parallel_size: int = attrs.field(default=1, validator=ge(1))
    data_parallel_size: int = attrs.field(default=1, validator=ge(1))
    gpu_memory_utilization: float = attrs.field(default=0.9, validator=[gt(0), le(1)])
    tool_call_parser: str | None = None
    reasoning_parser: str | None = None
    enforce_eager: bool = False
    trust_remote_code: bool = False
    batch_invariant: bool = False
    startup_timeout: float = attrs.field(default=900, validator=gt(0))

    def describe(self, host: Host) -> StackInfo:
        gpus = self.tensor_parallel_size * self.data_parallel_size
        return StackInfo(
            cohort={
                "version": _version(_program()),
                "device": ", ".join(sorted(set(machine.gpu_names()[:gpus]))) or "unknown",
                "batch_invariant": self.batch_invariant,
                **self._flags,
            },
            tools=self.tool_call_parser is not None,
            choices=True,
            gpus=gpus,
            concurrency=128 * self.data_parallel_size,
            deadline=1200,
        )

    @contextlib.asynccontextmanager
    async def serve(self, model: Path, host: Host) -> AsyncIterator[Chat]:
        # A stale server can share the port, but never this name.
        port, name = free_port(), f"monte-{uuid.uuid4().hex}"
        env = {
            **_SWITCHES,
            "VLLM_BATCH_INVARIANT": str(int(self.batch_invariant)),
            "VLLM_ENGINE_READY_TIMEOUT_S": str(int(self.startup_timeout) + 1),
        }
        others = machine.gpu_processes()
        try:
            with host.spawn([_program(), "serve", *self.arguments(model, port, name)], env=env) as server:
                async with child_chat(server, port, name, host, startup=self.startup_timeout, must_list=True) as chat:
                    yield chat
        finally:
            await _gpus_released(others, host)

    def arguments(self, model: Path, port: int, name: str) -> list[str]:
        arguments = [str(model.absolute()), "--host", "127.0.0.1", "--port", str(port), "--served-model-name", name]
        # The default takes sampling values and an output cap from the folder's generation_config.json.
        arguments += ["--generation-config", "vllm"]
        for option, value in {**self._flags, "enable_auto_tool_choice": self.tool_call_parser is not None}.items():
            if value:
                flag = f"--{option.replace('_', '-')}"
                arguments += [flag] if value is True else [flag, str(value)]
        return arguments

    @property
    def _flags(self) -> Json:
        return attrs.asdict(self, filter=attrs.filters.exclude("batch_invariant", "startup_timeout"))


def _program() -> str:
    if program := machine.vllm_program():
        return program
    raise NotInstalled("E_REFUSAL", "the vllm stack needs the vllm program on PATH", machine.INSTALL_VLLM)


def _version(program: str) -> str:
    # `vllm --version` imports torch and every engine, so the installation's own record comes first.
    for record in Path(program).resolve().parents[1].glob("lib/python*/*-packages/vllm-*.dist-info"):
        return record.stem.removeprefix("vllm-")
    try:
        output = subprocess.run(
            [program, "--version"],
            env={**os.environ, **_SWITCHES},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
            check=True,
        )
        return output.stdout.strip().splitlines()[-1]
    except (OSError, subprocess.SubprocessError, IndexError) as error:
        raise Refusal("E_SERVING", f"{program} does not report its version", f"{program} --version") from error


async def _gpus_released(others: set[int], host: Host) -> None:
    """Wait until only `others` hold the GPUs. The driver frees memory late, and a trainer may start next."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    while machine.gpu_processes() - others:
        if time.monotonic() > deadline:
            host.warn(f"the GPUs are still in use {_RELEASE_SECONDS} s after vLLM stopped; see nvidia-smi")
            return
        await asyncio.sleep(0.1)
