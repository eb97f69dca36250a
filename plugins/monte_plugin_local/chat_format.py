"""Messages to token ids and back. Serving and training both go through here, so they cannot disagree."""

import json
import os.path
import re
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from monte_core.api import Json, Refusal

_PROBE = "monte probe"
_MEANINGFUL_TAG = re.compile(r"(?i)[<\[]/?(?:think|thinking|thought|reasoning|tool_call)[>\]]")


@attrs.frozen
class Prompt:
    messages: list[Json]
    tools: list[Json] | None = None
    template_kwargs: Json = attrs.field(factory=dict)

    @classmethod
    def of(cls, row: Json, sampling: Json) -> "Prompt":
        effort = {"reasoning_effort": sampling["reasoning_effort"]} if sampling.get("reasoning_effort") else {}
        return cls(row["messages"], row.get("tools") or None, effort | (sampling.get("chat_template_kwargs") or {}))


class ToolsUnsupported(Refusal):
    def __init__(self, cause: str) -> None:
        super().__init__("E_SERVING", cause, "use a model that supports tools, or rows without them")


class ChatFormat:
    def __init__(self, tokenizer: Any, eos_ids: Iterable[int] = ()) -> None:
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template, so it is not a chat (instruct) model")
        self.tokenizer = tokenizer
        probe = Prompt([{"role": "user", "content": "?"}, {"role": "assistant", "content": _PROBE}])
        rendered = self._render(probe, open_turn=False)
        self.overhead = len(self._encode(rendered))
        """About how many tokens the template adds to one exchange."""
        self._closing = rendered.rpartition(_PROBE)[2]
        added = tokenizer.added_tokens_decoder
        # Many models end a turn with a token that neither the tokenizer nor the generation config calls EOS.
        end_of_turn = [
            token for token in self._encode(self._closing) if token in added and added[token].content.strip()
        ]
        stops = [*eos_ids, tokenizer.eos_token_id, *end_of_turn[:1]]
        self.stop_ids: list[int] = [token for token in dict.fromkeys(stops) if token is not None]
        if not self.stop_ids:
            raise ValueError("it has no token that ends a turn")
        self._hidden = {
            key for key, token in added.items() if token.special and not _MEANINGFUL_TAG.fullmatch(token.content)
        }

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self._encode(self._prompt_text(prompt))

    def turn_ids(self, prompt: Prompt, reply: Json) -> tuple[list[int], list[int]]:
        """The ids of the prompt exactly as eval sends it, and of the reply through its end-of-turn token."""
        before = self._prompt_text(prompt)
        after = self._render(attrs.evolve(prompt, messages=[*prompt.messages, reply]), open_turn=False)
        if after.startswith(before) or reply.get("tool_calls"):
            text = after[len(os.path.commonprefix([before, after])) :]  # noqa: RUF071
        else:  # The template writes a finished turn differently from one it has just opened.
            text = _for_template(reply)["content"] + self._closing
        prompt_ids, together = self._encode(before), self._encode(before + text)
        # Where a token would span the boundary, the prompt keeps its own ids.
        reply_ids = together[len(prompt_ids) :] if together[: len(prompt_ids)] == prompt_ids else self._encode(text)
        ends = [index for index, token in enumerate(reply_ids) if token in self.stop_ids]
        return prompt_ids, reply_ids[: ends[-1] + 1] if ends else [*reply_ids, self.stop_ids[0]]

    def text(self, reply_ids: Sequence[int]) -> str:
        shown = [token for token in reply_ids if token not in self._hidden and token not in self.stop_ids]
        return str(self.tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def _prompt_text(self, prompt: Prompt) -> str:
        text = self._render(prompt, open_turn=True)
        if prompt.tools and text == self._render(attrs.evolve(prompt, tools=None), open_turn=True):
            raise ToolsUnsupported("the model's chat template ignores tools, so the model would never see them")
        return text

    def _render(self, prompt: Prompt, *, open_turn: bool) -> str:
        arguments = {**prompt.template_kwargs, "tools": prompt.tools, "add_generation_prompt": open_turn}
        messages = [_for_template(message) for message in prompt.messages]
        return str(self.tokenizer.apply_chat_template(messages, **arguments, tokenize=False))

    def _encode(self, text: str) -> list[int]:
        # The template has already written BOS, if the model wants one.
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _for_template(message: Json) -> Json:
    """An OpenAI message in the form that templates expect: content as text, and a call's arguments as an object."""
    content = message.get("content") or ""
    if not isinstance(content, str):
        if any("text" not in part for part in content):
            raise ValueError("the local stacks take only text")
        content = "\n".join(part["text"] for part in content)
    plain = {key: value for key, value in message.items() if value is not None and key != "tool_calls"}
    calls = [{**call, "function": _with_object(call["function"])} for call in message.get("tool_calls") or ()]
    return {**plain, "content": content, **({"tool_calls": calls} if calls else {})}


def _with_object(function: Json) -> Json:
    try:
        return {**function, "arguments": json.loads(function["arguments"])}
    except (KeyError, TypeError, ValueError):
        return function
