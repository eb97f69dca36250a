"""One llama-server, from its start to its checked answers."""

import contextlib
import json
import subprocess
import uuid
from collections.abc import AsyncIterator

import aiohttp

from monte_core.api import Busy, Chat, Host, Json, Refusal, child_chat, free_port
from monte_plugin_local.chat_format import Prompt
from monte_plugin_local.llama_cpp.agreement import Agreement
from monte_plugin_local.llama_cpp.model_folder import ModelFolder
from monte_plugin_local.llama_cpp.requests import generation

_FIXED = (
    *("--host", "127.0.0.1", "--offline", "--no-webui", "--no-slots"),
    *("--jinja", "--reasoning-format", "none", "--no-prefill-assistant"),
    # Each of these would let free memory, or an earlier request, change an answer.
    *("--fit", "off", "--no-cache-prompt", "--cache-ram", "0", "--no-context-shift"),
)
_PARSED = ("tool_choice", "parallel_tool_calls", "response_format")
_FREE_TEXT = {"type": "text"}
# Some builds parse even a plain completion, and fail on a broken character. This parser accepts any text.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})


@contextlib.asynccontextmanager
async def serving(argv: list[str], model: ModelFolder, host: Host, *, startup: float) -> AsyncIterator[Chat]:
    # A stale server can share the port, but never this name.
    port, name = free_port(), f"monte-{uuid.uuid4().hex}"
    with host.spawn([*argv, *_FIXED, "--port", str(port), "--alias", name]) as process:
        async with (
            child_chat(process, port, name, host, startup=startup, must_list=True),
            aiohttp.ClientSession(
                f"http://127.0.0.1:{port}",
                # The server closes an idle connection after a few seconds, perhaps just as it is used again.
                connector=aiohttp.TCPConnector(limit=0, force_close=True),
                timeout=aiohttp.ClientTimeout(total=None),
            ) as session,
        ):
            client = _Client(process, session, model, host)
            await client.agreement.check_start()
            yield client.chat


class _Client:
    def __init__(
        self, process: "subprocess.Popen[bytes]", session: aiohttp.ClientSession, model: ModelFolder, host: Host
    ) -> None:
        self.agreement = Agreement(model, self._post)
        self._process = process
        self._session = session
        self._model = model
        self._host = host
        self._warned = False
        # The server drops each token that its converter took for a control token, even <think>, unless told not to.
        self._shown = [
            token.content
            for key, token in model.chat.tokenizer.added_tokens_decoder.items()
            if (token.special or token.content.startswith(("<|", "<｜"))) and model.chat.text([key])
        ]

    async def chat(self, request: Json) -> Json:
        if not self._warned and (request.get("presence_penalty") or request.get("frequency_penalty")):
            self._warned = True
            self._host.warn("unlike other stacks, llama.cpp's presence and frequency penalties count the prompt too")
        await self.agreement.check(prompt := Prompt.of(request, request))
        values = generation(request, self._model.context)
        if "grammar" not in values and (prompt.tools or request.get("response_format", _FREE_TEXT) != _FREE_TEXT):
            parsing = {key: request[key] for key in _PARSED if key in request}
            return await self._post("/v1/chat/completions", self._model.conversation(prompt) | values | parsing)
        # The chat endpoint's own two steps, without its parser, which would turn some wrong answers into failures.
        text = (await self._post("/apply-template", self._model.conversation(prompt)))["prompt"]
        raw = {"chat_parser": _NO_PARSER, "preserved_tokens": self._shown}
        reply = await self._post("/v1/completions", {"prompt": text, **values, **raw})
        [choice] = reply["choices"]
        message = {"role": "assistant", "content": choice["text"]}
        choices = [{"index": 0, "message": message, "finish_reason": choice["finish_reason"]}]
        return {"object": "chat.completion", "choices": choices, "usage": reply["usage"]}

    async def _post(self, path: str, body: Json) -> Json:
        try:
            async with self._session.post(path, json=body) as response:
                text = await response.text(errors="replace")
        except aiohttp.ClientError as error:
            if self._process.poll() is None:
                raise Busy(f"no reply: {type(error).__name__}") from error
            cause = f"llama-server exited with code {self._process.returncode}: {self._host.tail()}"
            raise Refusal("E_SERVING", cause, "lower context, slots or gpu_layers if memory ran out") from error
        if not response.ok:
            # With its seed, the same request would fail again.
            raise RuntimeError(f"HTTP {response.status}: {text[:200]}")
        return dict(json.loads(text))
