"""Gym's rows as monte's tasks. Each line read here has `row`, and `chat`: the request that Gym would make of it."""

import collections
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import attrs

from monte_core.api import Json, Task

_ID_KEYS = ("id", "task_id", "uuid")
_ANSWER_KEYS = ("expected_answer", "answer", "ground_truth")


@attrs.frozen(kw_only=True)
class Rows:
    path: Path
    count: int
    id_key: str | None
    """A key whose value tells every row apart."""
    tools: bool
    plain: bool
    """The model needs nothing but the messages."""

    @classmethod
    def read(cls, path: Path) -> "Rows":
        ids: dict[str, set[str | None]] = {key: set() for key in _ID_KEYS}
        count, tools, plain = 0, False, True
        for row, chat in _lines(path):
            count += 1
            for key, seen in ids.items():
                seen.add(_text(row.get(key)))
            tools |= bool(chat.get("tools"))
            # Gym's model server takes thinking text out of earlier turns.
            thinks = any(
                "<think>" in str(turn.get("content")) for turn in chat["messages"] if turn["role"] == "assistant"
            )
            plain &= not (tools or thinks or chat.get("response_format"))
        id_key = next((key for key, seen in ids.items() if len(seen - {None}) == count), None)
        return cls(path=path, count=count, id_key=id_key, tools=tools, plain=plain)

    def tasks(self) -> Iterator[Task]:
        copies: collections.Counter[str] = collections.Counter()
        for row, chat in _lines(self.path):
            if self.id_key:
                name = str(row[self.id_key])
            else:
                digest = hashlib.sha256(json.dumps(row, sort_keys=True).encode()).hexdigest()[:16]
                copies[digest] += 1
                name = digest if copies[digest] == 1 else f"{digest}-{copies[digest]}"
            yield Task(
                id=name,
                messages=list(map(_flattened, chat["messages"])),
                answer=next(filter(None, (_text(row.get(key)) for key in _ANSWER_KEYS)), None),
                cluster=_text(row.get("cluster")),
                tools=chat.get("tools") or None,
                fields={"gym": row},
            )


def _lines(path: Path) -> Iterator[tuple[Json, Json]]:
    with path.open() as lines:
        for line in map(json.loads, lines):
            yield line["row"], line["chat"]


def _text(value: object) -> str | None:
    return str(value) if isinstance(value, str | int | float) and str(value).strip() else None


def _flattened(message: Json) -> Json:
    """Text parts as one string, joined as vLLM joins them. Many chat templates take nothing else."""
    content = message.get("content")
    if isinstance(content, list) and all(part["type"] == "text" for part in content):
        return {**message, "content": "\n".join(part["text"] for part in content)}
    return message
