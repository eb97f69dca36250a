"""The one place where thinking text is split from an answer."""

import re

TAGS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<thinking>", "</thinking>"))
"""Each way to open and close a block of thinking. The first is the only one that experiments without rules know."""
# Ordinary text may hold these too, so they count only where the reply opens with them.
_OPENING_TAGS = (("<reasoning>", "</reasoning>"), ("<thought>", "</thought>"))
_CLOSER = re.compile("|".join(re.escape(closer) for _, closer in TAGS))
_OPENERS = tuple(opener for opener, _ in (*TAGS, *_OPENING_TAGS))


def split_thinking(text: str, *, opened: bool = False) -> tuple[str, str]:
    """Return `(thinking, answer)`.

    A chat template may open the block itself, so a closing tag is enough. A block that never closes has no answer:
    one that the reply opens, or with `opened` one that the template did.
    """
    start = text.lstrip()
    closers = [(found.start(), found.end()) for found in _CLOSER.finditer(text)][-1:]
    for opener, closer in _OPENING_TAGS:
        if start.startswith(opener) and (at := text.find(closer)) >= 0:
            closers.append((at, at + len(closer)))
    end, resumes = max(closers, default=(0, 0))
    answer = text[resumes:].lstrip() if closers else text
    if answer.lstrip().startswith(_OPENERS) or (opened and not closers):
        return _without_opener(text), ""
    return _without_opener(text[:end]), answer


def split_by_first_rule(text: str) -> tuple[str, str]:
    """Split as the experiments do that pin no rule. No result here may ever change."""
    thinking, closed, answer = text.rpartition("</think>")
    if closed:
        return thinking.strip().removeprefix("<think>").strip(), answer.lstrip()
    if text.lstrip().startswith("<think>"):
        return text.lstrip().removeprefix("<think>").strip(), ""
    return "", text


def _without_opener(thinking: str) -> str:
    thinking = thinking.strip()
    return thinking.removeprefix(next(filter(thinking.startswith, _OPENERS), "")).strip()
