"""Checking the chat messages and tools in a row."""

from typing import Any

from monte_core.api import Json
from monte_core.tables.cells import BadRow, clean_cell, is_blank, parse_json

_ROLES = ("system", "developer", "user", "assistant", "tool")
_SHAPE = 'write messages like [{"role": "user", "content": "..."}]'


def read_messages(value: Any, column: str) -> list[Json]:
    return [_message(turn, column) for turn in _objects(value, column, _SHAPE)]


def read_tools(value: Any) -> list[Json] | None:
    fix = 'write tools like [{"type": "function", "function": {"name": "...", "parameters": {}}}]'
    tools = [] if is_blank(value) else _objects(value, "tools", fix)
    if not all(isinstance(tool.get("function", tool), dict) and "name" in tool.get("function", tool) for tool in tools):
        raise BadRow("a tool has no name", fix)
    return [
        tool if "function" in tool else {"type": "function", "function": _without(tool, "type")} for tool in tools
    ] or None


def _without(tool: Json, key: str) -> Json:
    return {name: value for name, value in tool.items() if name != key}


def _objects(value: Any, column: str, fix: str) -> list[Json]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = clean_cell(parse_json(value, f"the column {column!r}"))
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRow(f"the column {column!r} is not a list of JSON objects", fix)
    return value


def _message(turn: Json, column: str) -> Json:
    if turn.get("role") not in _ROLES:
        raise BadRow(f"a turn in {column!r} has the role {turn.get('role')!r}, not one of {', '.join(_ROLES)}", _SHAPE)
    content = turn.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and type(part.get("text")) is str for part in content):
        content = "\n".join(part["text"] for part in content)
    if calls := turn.get("tool_calls"):
        content = content or ""
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise BadRow(f"the tool_calls of a turn in {column!r} are not a list of JSON objects", "correct them")
    if not isinstance(content, str):
        raise BadRow(f"a {turn['role']} turn in {column!r} has content that is not text", _SHAPE)
    return {**{key: value for key, value in turn.items() if value not in (None, [])}, "content": content}
