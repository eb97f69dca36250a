"""A chat template in Ollama's Go syntax, cut out of what the model's Jinja template writes around marker texts."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

import attrs

Render = Callable[[str | None, Sequence[str]], str | None]
"""The Jinja template's prompt for a system text and alternating turns, or None where it refuses them."""

_SYSTEM, _USER, _REPLY, _NEXT = (f"monte{name}marker" for name in ("system", "user", "reply", "next"))
_ORDINARY = ('Is 2 < 3 & "so on"?\n\nSay.', "Yes, it's so.", "And café?", "No.", "Why not?")


@attrs.frozen(kw_only=True)
class GoTemplate:
    opening: str
    """What comes before the first user text when there is no system text, such as a default system prompt."""
    around_system: tuple[str, str]
    around_reply: tuple[str, str]
    closing: str

    @classmethod
    def derive(cls, render: Render) -> "GoTemplate | None":
        """Return the pieces, unless they fail to reproduce even one question."""
        plain = _between(render(None, [_USER]), _USER)
        with_system = _between(render(_SYSTEM, [_USER]), _SYSTEM, _USER)
        with_reply = _between(render(None, [_USER, _REPLY, _NEXT]), _USER, _REPLY, _NEXT)
        if not plain:
            return None
        template = cls(
            opening=plain[0],
            around_system=(with_system[0], with_system[1]) if with_system else (plain[0], "\n\n"),
            around_reply=(with_reply[1], with_reply[2]) if with_reply else (plain[1], ""),
            closing=plain[1],
        )
        return template if template.matches(render, None, _ORDINARY[:1]) else None

    def opening_with(self, render: Render, system: str) -> "GoTemplate | None":
        """Return the template that has `system` for its default system prompt."""
        pieces = _between(render(system, [_USER]), _USER)
        return attrs.evolve(self, opening=pieces[0]) if pieces and pieces[1] == self.closing else None

    def matches(self, render: Render, system: str | None, turns: Sequence[str] = _ORDINARY[:1]) -> bool:
        return self.prompt(system, turns) == render(system, turns)

    def differences(self, render: Render) -> Iterator[str]:
        """Name the conversations for which the Jinja template writes something else."""
        if not self.matches(render, "Be brief."):
            yield "a request's own system prompt"
        if not all(self.matches(render, system, _ORDINARY) for system in (None, "Be brief.")):
            yield "a conversation of several turns"
        if not self.matches(render, None, [" Spaced.\n"]):
            yield "a message that starts or ends with white space"
        thought = [_USER, "<think>\nHm.\n</think>\n\nYes.", _NEXT]
        if self.matches(render, None, _ORDINARY) and not self.matches(render, None, thought):
            yield "an earlier reply that holds thinking"

    def prompt(self, system: str | None, turns: Sequence[str]) -> str:
        """Return what Ollama makes of `source`."""
        said = (turn.join(self.around_reply) if index % 2 else turn for index, turn in enumerate(turns))
        return "".join([system.join(self.around_system) if system else self.opening, *said, self.closing])

    def source(self) -> str:
        system, reply = (list(map(_literal, pair)) for pair in (self.around_system, self.around_reply))
        lines = [
            "{{- if .System }}" + "{{ .System }}".join(system),
            "{{- else }}" + _literal(self.opening),
            "{{- end }}",
            "{{- range .Messages }}",
            '{{- if eq .Role "user" }}{{ .Content }}',
            '{{- else if eq .Role "assistant" }}' + "{{ .Content }}".join(reply),
            "{{- end }}",
            "{{- end }}" + _literal(self.closing),
        ]
        return "\n".join(lines)


def _between(text: str | None, *markers: str) -> list[str]:
    """Split a text that holds each marker once, in this order. Any other gives nothing."""
    parts = re.split(f"({'|'.join(markers)})", text or "")
    return parts[::2] if tuple(parts[1::2]) == markers else []


def _literal(text: str) -> str:
    """Write any text as a Go string, on one line and without the characters that Ollama's parser drops."""
    quoted = "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(text, ensure_ascii=False))
    return f"{{{{ {quoted} }}}}" if text else ""
