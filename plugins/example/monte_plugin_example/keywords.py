import re
from typing import Any


def grade(task: dict[str, Any], answer: str) -> float:
    """The share of the reference's words that the answer uses."""
    wanted = _words(task["answer"])
    return len(wanted & _words(answer)) / len(wanted)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
