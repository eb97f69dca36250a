"""A server of the base model that outlives a run, so that a launch scores each LoRA checkpoint without a new start."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from monte_core.api import CanKeepWarm, Chat, Refusal, ServeAdapter, visible_gpus
from monte_core.catalog.adapters import NoAdapter, export_adapter
from monte_core.catalog.models import model_for_run
from monte_core.evaluation.setup import EvalSetup
from monte_core.evidence.history import Checkpoint
from monte_core.evidence.records import Experiment
from monte_core.hosting.host import RunHost, serving_host

_ROOM_TO_TRAIN = 1.5
"""Times a chunk's estimate. Running out of memory loses hours, and a new start costs minutes."""


class WarmServer:
    """Belongs to one launch. It starts with the first adapter, and serves no sealed exam."""

    def __init__(self) -> None:
        self._exits = contextlib.ExitStack()
        self._started: tuple[RunHost, ServeAdapter] | None = None
        self.gpus = 0
        """How many of the visible GPUs it holds now."""

    @contextlib.asynccontextmanager
    async def serve(
        self, setup: EvalSetup, experiment: Experiment, checkpoint: Checkpoint, merged: Path, host: RunHost
    ) -> AsyncIterator[Chat | None]:
        """Serve a checkpoint as an adapter, or yield None if its merged weights must be served."""
        async with contextlib.AsyncExitStack() as exits:
            chat = None
            # An imported adapter may come with a tokenizer of its own, or be of a kind that servers only half apply.
            if setup.info.adapters and not checkpoint.plan.imported:
                try:
                    adapter = export_adapter(experiment, checkpoint, host)
                    own, serve = self._start(setup, experiment, host)
                    exits.enter_context(own.reporting_to(host))
                    chat = await exits.enter_async_context(serve(adapter, merged))
                except NoAdapter as none:
                    host.say(f"serving the whole model: {none.cause}")
                except Refusal as refusal:
                    host.warn(f"serving the merged weights, since the adapter cannot be served: {refusal.cause}")
            yield chat

    def make_room(self, gpus: int | None, peak_bytes: int | None) -> None:
        """Stop, unless a chunk fits beside the server. `gpus` and `peak_bytes` are the chunk's."""
        shared = (visible_gpus() or [])[: self.gpus][:gpus] if self.gpus else []
        if shared and (peak_bytes is None or any(gpu.free_bytes < _ROOM_TO_TRAIN * peak_bytes for gpu in shared)):
            assert self._started
            self._started[0].say("stopping the model server to make room for training")
            self.stop()

    def stop(self) -> None:
        self._started, self.gpus = None, 0
        self._exits.close()

    def _start(self, setup: EvalSetup, experiment: Experiment, host: RunHost) -> tuple[RunHost, ServeAdapter]:
        if self._started is None:
            assert isinstance(setup.stack, CanKeepWarm), "a stack that declares `adapters` must have `keep_warm`"
            own = self._exits.enter_context(serving_host(host.context))
            base = model_for_run(own, experiment, experiment.model, mock=setup.info.mock)
            self._started = own, self._exits.enter_context(setup.stack.keep_warm(base, own))
            self.gpus = setup.info.gpus
        return self._started
