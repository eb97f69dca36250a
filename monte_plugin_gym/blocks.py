"""Gym's server blocks: `{instance: {kind: {folder: settings}}}`."""

import re
from collections.abc import Iterator
from typing import Any

import attrs

from monte_core.api import Json, is_closed_model
from monte_plugin_gym.sources import COMPONENTS

POLICY = "policy_model"
# What a run supplies, and what only describes a server.
_NOT_FROZEN = ("datasets", "host", "port")
_NO_EFFECT = ("description", "domain", "num_workers", "value", "verified", "verified_url")


@attrs.frozen
class Server:
    kind: str
    folder: str
    settings: Json

    @classmethod
    def of(cls, block: Json) -> "Server":
        [(kind, inner)] = block.items()
        [(folder, settings)] = inner.items()
        return cls(kind, folder, {key: value for key, value in settings.items() if key not in _NOT_FROZEN})

    @property
    def block(self) -> Json:
        return {self.kind: {self.folder: self.settings}}

    @property
    def references(self) -> list[str]:
        return [value["name"] for _, value in _walk(self.settings) if _is_reference(value)]

    @property
    def texts(self) -> list[tuple[str, str]]:
        """Every string in the settings, with the key that it is under."""
        return [(key, value) for key, value in _walk(self.settings) if isinstance(value, str)]

    @property
    def urls(self) -> list[str]:
        endings = ("base_url", "api_base", "endpoint")
        return [text for key, text in self.texts if key.endswith(endings) and "://" in text]

    @property
    def names_closed_model(self) -> bool:
        return any(is_closed_model(url=url) for url in self.urls) or any(
            is_closed_model(name=text) for key, text in self.texts if re.search(r"model(_name|_id)?$", key)
        )


def reachable(servers: dict[str, Server], *starts: str) -> dict[str, Server]:
    """The named servers and all that they refer to, without the model under test."""
    found: dict[str, Server] = {}
    pending = list(starts)
    while pending:
        if (name := pending.pop(0)) not in found and name != POLICY:
            found[name] = servers[name]
            pending += servers[name].references
    return found


def behaviour(servers: dict[str, Server], name: str) -> list[Json]:
    """What decides a server's replies. Instances are numbered, because configs that share one give it other names."""
    used = reachable(servers, name)
    numbers = {instance: number for number, instance in enumerate(used)}

    def anonymous(value: Any) -> Any:
        if _is_reference(value):
            return {"instance": numbers.get(value["name"], POLICY)}
        if isinstance(value, dict):
            return {key: anonymous(item) for key, item in value.items()}
        return list(map(anonymous, value)) if isinstance(value, list) else value

    def effective(server: Server) -> Json:
        return {key: value for key, value in server.settings.items() if key not in _NO_EFFECT}

    return [{"server": f"{server.kind}/{server.folder}", **anonymous(effective(server))} for server in used.values()]


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in COMPONENTS and "name" in value


def _walk(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    yield key, value
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, key)
    elif isinstance(value, dict) and not _is_reference(value):
        for name in sorted(value):
            yield from _walk(value[name], name)
