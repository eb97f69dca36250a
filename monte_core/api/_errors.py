"""`Refusal`, its exit codes, and the kinds of it on which the core acts."""

import difflib
import re
from collections.abc import Iterable
from typing import Any, Literal

Json = dict[str, Any]

Code = Literal[
    "E_REFUSAL",
    "E_NO_BASELINE",
    "E_FROZEN_FIELD",
    "E_NOT_COMPARABLE",
    "E_PREFLIGHT",
    "E_CONFIRM",
    "E_EXPERIMENT_EXISTS",
    "E_NOT_FOUND",
    "E_NOT_RUNNING",
    "E_CORRUPT_STATE",
    "E_SERVING",
    "E_VERIFICATION",
    "E_STORAGE",
    "E_BOX",
    "E_REMOTE",
    "E_ENVELOPE",
    "E_IN_USE",
    "E_GATE",
]

_EXITS: dict[Code, int] = {
    "E_REFUSAL": 3,
    "E_NO_BASELINE": 3,
    "E_FROZEN_FIELD": 4,
    "E_NOT_COMPARABLE": 5,
    "E_PREFLIGHT": 6,
    "E_CONFIRM": 7,
    "E_EXPERIMENT_EXISTS": 8,
    "E_NOT_FOUND": 9,
    "E_NOT_RUNNING": 10,
    "E_CORRUPT_STATE": 11,
    "E_SERVING": 12,
    "E_VERIFICATION": 13,
    "E_STORAGE": 14,
    "E_BOX": 15,
    "E_REMOTE": 16,
    "E_ENVELOPE": 17,
    "E_IN_USE": 18,
    "E_GATE": 19,
}


class Refusal(Exception):
    """Something monte will not or could not do. `fix` is a command wherever one exists."""

    def __init__(self, code: Code, cause: str, fix: str) -> None:
        super().__init__(code, cause, fix)
        self.code: Code = code
        self.cause = " ".join(cause.split())
        self.fix = " ".join(fix.splitlines())

    @property
    def exit(self) -> int:
        return _EXITS[self.code]

    def as_json(self) -> Json:
        return {"code": self.code, "exit": self.exit, "cause": self.cause, "fix": self.fix}

    def __str__(self) -> str:
        return f"{self.code}: {self.cause} ({self.fix})"


class NoCapacity(Refusal):
    """A cloud has no machine of the type and region that were ordered."""

    def __init__(self, cause: str) -> None:
        super().__init__("E_BOX", cause, "monte box types")


class NotInstalled(Refusal):
    """This machine lacks a package or a runtime. `stack` is the name under which `--stack` puts it on a box."""

    def __init__(self, code: Code, cause: str, fix: str, *, stack: str | None = None) -> None:
        super().__init__(code, cause, fix)
        self.stack = stack


class BadReference(Refusal):
    """A grader could never grade against this reference answer. The core adds the row that holds it."""

    def __init__(self, answer: str, fault: str, fix: str) -> None:
        super().__init__("E_REFUSAL", f"the answer {answer[:80]!r} {fault}", fix)
        self.answer = answer


class GateNotMet(Refusal):
    """A comparison was made in full, and fell short of what was required. `comparison` is a `views.Comparison`."""

    def __init__(self, cause: str, fix: str, comparison: Json) -> None:
        super().__init__("E_GATE", cause, fix)
        self.comparison = comparison


def with_class(refusal: Refusal) -> Refusal:
    """Give a refusal its subclass. Plugins written for the first release had only the words of their fix."""
    if refusal.fix == "monte box types":
        return NoCapacity(refusal.cause)
    stack = re.match(r"monte stack install (\S+)", refusal.fix)
    if not isinstance(refusal, NotInstalled) and (stack or "pip install" in refusal.fix):
        return NotInstalled(refusal.code, refusal.cause, refusal.fix, stack=stack[1] if stack else None)
    return refusal


def nearest(name: str, known: Iterable[str]) -> str:
    """Suggest the known names closest to a mistyped one, or list them all when none is close."""
    names = sorted(set(known))
    if close := difflib.get_close_matches(name, names, n=3):
        return f"did you mean {' or '.join(close)}?"
    return f"known: {', '.join(names[:20]) or 'none'}{', ...' if len(names) > 20 else ''}"
