"""The `local` serving stack."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path

import attrs

from monte_core.api import Chat, Host, StackInfo
from monte_plugin_local.devices import DeviceName, DtypeName, find_device


@attrs.frozen(kw_only=True)
class LocalStack:
    device: DeviceName = "auto"
    dtype: DtypeName = "auto"
    batch_size: int = attrs.field(default=32, validator=[attrs.validators.ge(1), attrs.validators.le(1024)])

    def describe(self, host: Host) -> StackInfo:
        device = find_device(self.device, self.dtype)
        return StackInfo(
            cohort={
                "device": device.name,
                "device_model": device.model,
                "dtype": device.dtype,
                "batch_size": self.batch_size,
                **{package: version(package) for package in ("torch", "transformers")},
            },
            choices=True,
            gpus=min(device.gpus, 1),
            # Several batches wait at once, so that each can be made of prompts of like length.
            concurrency=4 * self.batch_size,
            # On a laptop, one batch of long replies can honestly take hours.
            deadline=12 * 3600,
        )

    @contextlib.asynccontextmanager
    async def serve(self, model: Path, host: Host) -> AsyncIterator[Chat]:
        from monte_plugin_local.batcher import Batcher

        batcher = Batcher(model, find_device(self.device, self.dtype), self.batch_size)
        async with batcher.running():
            yield batcher.chat
