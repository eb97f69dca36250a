"""Gathers concurrent chat calls into batches, and runs them on a thread so that the event loop stays free."""

import asyncio
import contextlib
import functools
import gc
import json
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from monte_core.api import Json, Refusal
from monte_plugin_local.chat_format import Prompt
from monte_plugin_local.choosing import choose
from monte_plugin_local.devices import Device
from monte_plugin_local.generation import Batch, of_like_length
from monte_plugin_local.models import context_length, describe_error, load_format, load_weights
from monte_plugin_local.sampling import Reply, Sampling

_QUIET_SECONDS = 0.01
_FREE_TEXT = {"type": "text"}


class Batcher:
    def __init__(self, folder: Path, device: Device, usual: int, most: int) -> None:
        try:
            self._model = load_weights(folder, device.dtype).to(device.name)
            self._format = load_format(folder, self._model)
        except Exception as error:
            cause = f"the model in {folder} cannot be loaded: {describe_error(error)}"
            fix = "use a chat model that transformers can load, or serve it yourself with --serving command"
            raise Refusal("E_SERVING", cause, fix) from error
        self._usual, self._most = usual, most
        self._waiting: dict[Reply, asyncio.Future[None]] = {}
        self._choice_ids: dict[str, dict[str, list[int]]] = {}
        self._arrived = asyncio.Event()
        self._closed = threading.Event()
        # A thread cannot be interrupted, and a whole batch can take minutes. One layer does not.
        for layer in self._model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.register_forward_pre_hook(self._stop_if_closed)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        thread = ThreadPoolExecutor(1, "monte-local")
        work = asyncio.create_task(self._work(thread))
        try:
            yield
        finally:
            self._closed.set()
            work.cancel()
            thread.shutdown()
            # Training may come next in this process, and needs the memory.
            model = weakref.ref(self._model)
            del self._model
            if model():
                gc.collect()
            torch.cuda.empty_cache()

    async def chat(self, request: Json) -> Json:
        if request.get("tool_choice", "auto") != "auto" or request.get("response_format", _FREE_TEXT) != _FREE_TEXT:
            cause = "the environment asks for a tool_choice or response_format, which the local stack cannot enforce"
            raise Refusal("E_SERVING", cause, "--serving vllm")
        prompt = Prompt.of(request, request)
        reply = Reply(self._format.prompt_ids(prompt), Sampling.of(request), choices=self._choices(request, prompt))
        if len(reply.prompt) + max(map(len, reply.choices.values()), default=1) > (
            context := context_length(self._model)
        ):
            raise ValueError(f"the prompt has {len(reply.prompt)} tokens, and the model's context holds {context}")
        done = self._waiting[reply] = asyncio.get_running_loop().create_future()
        self._arrived.set()
        try:
            await done
        finally:
            self._waiting.pop(reply, None)
        return self._completion(prompt, reply)

    def _choices(self, request: Json, prompt: Prompt) -> dict[str, list[int]]:
        """Return the texts that a request holds its reply to, each with its ids as a whole turn."""
        texts = request.get("structured_outputs", {}).get("choice", ())
        if (key := json.dumps([texts, prompt.template_kwargs])) not in self._choice_ids:
            asking = Prompt([{"role": "user", "content": "?"}], None, prompt.template_kwargs)
            turns = ({"role": "assistant", "content": text} for text in texts)
            self._choice_ids[key] = {turn["content"]: self._format.turn_ids(asking, turn)[1] for turn in turns}
        return self._choice_ids[key]

    def _completion(self, prompt: Prompt, reply: Reply) -> Json:
        choice = {"message": {"role": "assistant", "content": reply.text}, "finish_reason": reply.finish_reason}
        if prompt.tools:
            from monte_plugin_local.tool_calls import read_tool_calls

            if message := read_tool_calls(self._format, reply.prompt, reply.ids, prompt.tools):
                choice = {
                    "message": message,
                    "finish_reason": "tool_calls" if reply.finish_reason == "stop" else "length",
                }
        usage = {"prompt_tokens": len(reply.prompt), "completion_tokens": len(reply.ids)}
        return {
            "object": "chat.completion",
            "choices": [{"index": 0, **choice}],
            "usage": {**usage, "total_tokens": sum(usage.values())},
        }

    async def _work(self, thread: ThreadPoolExecutor) -> None:
        while True:
            if not self._waiting:
                await self._arrived.wait()
            # Let a burst of calls finish arriving.
            while self._arrived.is_set():
                self._arrived.clear()
                await asyncio.sleep(_QUIET_SECONDS)
            if self._waiting:
                await self._answer_some(functools.partial(asyncio.get_running_loop().run_in_executor, thread))

    async def _answer_some(self, on_the_thread: Callable[..., Awaitable[list[Reply]]]) -> None:
        """Answer the oldest call, and all that can share its batch."""
        taken: dict[Reply, asyncio.Future[None]] = {}

        async def run(work: Callable[[list[Reply]], list[Reply]], joining: list[Reply]) -> None:
            taken.update((reply, self._waiting.pop(reply)) for reply in joining)
            for reply in await on_the_thread(work, joining):
                if not (done := taken.pop(reply)).cancelled():
                    done.set_result(None)

        try:
            if next(iter(self._waiting)).choices:
                held = of_like_length([reply for reply in self._waiting if reply.choices], self._usual)
                await run(lambda replies: list(choose(self._model, replies)), held)
                return
            batch = Batch(self._model, self._format, self._waiting, self._usual, self._most)
            while (joining := batch.admit(self._waiting)) or batch.going:
                await run(batch.step, joining)
        except Exception as error:
            fix = "if memory ran out, add --serving-set batch_size=N with a smaller N, and --rebaseline"
            for done in (taken or self._waiting).values():
                if not done.done():
                    done.set_exception(Refusal("E_SERVING", f"the model failed: {describe_error(error)}", fix))

    def _stop_if_closed(self, *_: object) -> None:
        if self._closed.is_set():
            raise InterruptedError("serving has ended")
