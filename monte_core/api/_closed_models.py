"""Recognising models whose weights are closed. Their makers' terms often forbid training on what they say."""

import re
from urllib.parse import urlsplit

_MODEL = re.compile(
    r"(^|[/.:-])(gpt-?[3-9]|chatgpt|claude|gemini|grok|nova-|mistral-medium|qwen.*-(max|plus|turbo|flash))|(^|/)o\d\b",
    re.IGNORECASE,
)
_HOST = re.compile(r"(^|\.)(openai\.com|openai\.azure\.com|anthropic\.com|x\.ai)$")


def is_closed_model(*, name: str = "", url: str = "") -> bool:
    """Say whether a hosted model is known to have closed weights, by its name or by its provider's host."""
    return bool(_MODEL.search(name) or _HOST.search(urlsplit(url).hostname or ""))
