"""Reading the chat messages and tools in a row, in OpenAI's form or ShareGPT's."""

import json
from typing import Any

from monte_core.api import Json
from monte_core.tables.cells import BadRow, clean_cell, is_blank, parse_json
from monte_core.tables.structures import structured

_ROLES = ("system", "developer", "user", "assistant", "tool")
_SPEAKERS = {
    **{role: role for role in _ROLES},
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
    "human": "user",
}
_SHAPE = 'write messages like [{"role": "user", "content": "..."}]'
_CALL = 'write a call like {"function": {"name": "...", "arguments": "{}"}}'


def read_messages(value: Any, column: str) -> list[Json]:
    turns = _objects(value, column, _SHAPE)
    if any("from" in turn or turn.get("function_call") or turn.get("role") == "function" for turn in turns):
        turns = _with_call_ids([_from_older_form(turn, column) for turn in turns])
    return [_message(turn, column) for turn in turns]


def read_tools(value: Any) -> list[Json] | None:
    fix = 'write tools like [{"type": "function", "function": {"name": "...", "parameters": {}}}]'
    tools = [] if is_blank(value) else _objects(value, "tools", fix)
    functions = (tool.get("function", tool) for tool in tools)
    if not all(isinstance(function, dict) and isinstance(function.get("name"), str) for function in functions):
        raise BadRow("a tool has no name", fix)
    return [
        tool if "function" in tool else {"type": "function", "function": _without(tool, "type")} for tool in tools
    ] or None


def is_context(turn: Json) -> bool:
    """Say whether an assistant turn is there only to be read: it is neither learnt nor a reference."""
    return turn.get("weight") == 0


def without_weights(messages: list[Json]) -> list[Json]:
    return [_without(turn, "weight") if "weight" in turn else turn for turn in messages]


def _without(value: Json, *keys: str) -> Json:
    return {name: item for name, item in value.items() if name not in keys}


def _objects(value: Any, column: str, fix: str) -> list[Json]:
    if isinstance(value := structured(value), str) and value.lstrip().startswith("["):
        value = clean_cell(parse_json(value, f"the column {column!r}"))
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRow(f"the column {column!r} is not a list of JSON objects", fix)
    return value


def _from_older_form(turn: Json, column: str) -> Json:
    """Rewrite a ShareGPT turn, or one of OpenAI's older `function_call` and `function` turns."""
    if "from" in turn and not turn.get("role"):
        speaker = str(turn["from"]).strip().lower()
        if speaker not in _SPEAKERS:
            fix = "name each speaker system, human or gpt"
            raise BadRow(f"a turn in {column!r} is from {str(turn['from'])[:60]!r}, which is no known speaker", fix)
        said = {"content": turn.get("value")}
        if speaker == "function_call":
            said = {"function_call": structured(turn.get("value")) or "none"}
        turn = {"role": _SPEAKERS[speaker], **said, "weight": turn.get("weight")}
    if calls := turn.get("function_call"):
        calls = [{"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])]
        return {**_without(turn, "function_call"), "tool_calls": calls}
    return {**turn, "role": "tool"} if turn.get("role") == "function" else turn


def _with_call_ids(turns: list[Json]) -> list[Json]:
    """Tie each result to its call, as servers require and the older forms do not."""
    waiting: list[str] = []
    count = 0
    for turn in turns:
        if isinstance(calls := turn.get("tool_calls"), list) and all(isinstance(call, dict) for call in calls):
            # Mistral's templates take only ids of nine letters and digits.
            waiting = [call.setdefault("id", f"call{count + at:05}") for at, call in enumerate(calls)]
            count += len(calls)
        elif turn.get("role") == "tool" and waiting:
            turn.setdefault("tool_call_id", waiting.pop(0))
    return turns


def _message(turn: Json, column: str) -> Json:
    if (role := turn.get("role")) not in _ROLES and str(role).strip().lower() in _ROLES:
        turn = {**turn, "role": str(role).strip().lower()}
    if turn.get("role") not in _ROLES:
        raise BadRow(f"a turn in {column!r} has the role {turn.get('role')!r}, not one of {', '.join(_ROLES)}", _SHAPE)
    content = turn.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and type(part.get("text")) is str for part in content):
        content = "\n".join(part["text"] for part in content)
    if calls := turn.get("tool_calls"):
        content = content or ""
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise BadRow(f"the tool_calls of a turn in {column!r} are not a list of JSON objects", "correct them")
        turn = {**turn, "tool_calls": [_call(call, column) for call in calls]}
    if not isinstance(content, str):
        raise BadRow(f"a {turn['role']} turn in {column!r} has content that is not text", _SHAPE)
    if (weight := turn.get("weight")) is not None and turn["role"] == "assistant":
        if weight not in (0, 1, "0", "1"):
            fix = "give it 0, to keep it as context only, or 1"
            raise BadRow(f"a turn in {column!r} has the weight {str(weight)[:60]}, which is not 0 or 1", fix)
        turn = {**turn, "weight": int(weight)}
    return {**{key: value for key, value in turn.items() if value not in (None, [])}, "content": content}


def _call(call: Json, column: str) -> Json:
    if "function" not in call:
        call = {**_without(call, "name", "arguments"), "type": "function", "function": _without(call, "id", "type")}
    if not isinstance(call["function"], dict) or not isinstance(call["function"].get("name"), str):
        raise BadRow(f"a call in {column!r} has no name", _CALL)
    if not isinstance(arguments_of(call), dict):
        raise BadRow(f"the arguments of a call in {column!r} are not a JSON object", _CALL)
    return call


def arguments_of(call: Json) -> Any:
    """Return a call's arguments, which OpenAI's form holds as text, or None if they cannot be read."""
    arguments = call["function"].get("arguments") or {}
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None
