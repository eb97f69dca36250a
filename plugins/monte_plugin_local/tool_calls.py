"""Reading tool calls out of a reply."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from trl.chat_template_utils import add_response_schema, parse_response

from monte_core.api import Json
from monte_plugin_local.chat_format import ChatFormat, ToolsUnsupported

_TAGGED_JSON = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def read_tool_calls(chat: ChatFormat, prompt: Sequence[int], reply: Sequence[int], tools: list[Json]) -> Json | None:
    """The reply as an assistant message with tool calls, or None when it holds no well-formed call."""
    tokenizer = chat.tokenizer
    if not getattr(tokenizer, "response_template", None):
        with contextlib.suppress(ValueError):  # TRL knows the syntax of most published templates.
            add_response_schema(tokenizer)
    if getattr(tokenizer, "response_template", None):
        # This parser takes the thinking out of the content, and the key says that it has.
        message = {"reasoning_content": "", **parse_response(tokenizer, list(reply), prefix=list(prompt), tools=tools)}
    elif "<tool_call>" in str(tokenizer.chat_template):
        message = _parse_tagged_json(chat.text(reply))
    else:
        raise ToolsUnsupported(
            "the way this model writes tool calls is unknown: its tokenizer has no response_template"
        )
    if not message.get("tool_calls"):
        return None
    calls = [_as_openai(index, call["function"]) for index, call in enumerate(message["tool_calls"])]
    return {**message, "role": "assistant", "tool_calls": calls}


def _parse_tagged_json(text: str) -> Json:
    try:
        functions = [json.loads(body) for body in _TAGGED_JSON.findall(text)]
    except ValueError:
        return {}
    if not all(isinstance(function, dict) and isinstance(function.get("name"), str) for function in functions):
        return {}
    return {"content": _TAGGED_JSON.sub("", text).strip(), "tool_calls": [{"function": call} for call in functions]}


def _as_openai(index: int, function: dict[str, Any]) -> Json:
    arguments = function.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    # Nine letters and digits, which is the only kind of id that Mistral's templates accept back.
    return {"id": f"call{index:05}", "type": "function", "function": {"name": function["name"], "arguments": text}}
