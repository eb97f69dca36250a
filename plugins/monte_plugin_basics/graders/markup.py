"""The ways in which a reply marks its answer. Every pattern here takes time in proportion to the reply."""

import re

_TAG = re.compile(r"<(/?)(?:answer|final[_ ]answer|solution)>", re.IGNORECASE)
_STYLE = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:bf|rm|it)|mbox)\s?\{([^{}]*+)\}")
_SPACES = re.compile(r"\s+")
CORRECTION = re.compile(
    r"\b(?:wait|actually|sorry|oops|mistake|wrong|incorrect|correction|final|finally|however|but|so|therefore|thus)\b",
    re.IGNORECASE,
)
"""Between two answers, such a word makes the second replace the first."""


def tagged(text: str) -> list[str]:
    """Return the different texts in `<answer>` tags that the reply stands by, or the reply if it has no such tags."""
    answers: dict[str, None] = {}
    opened, closed = None, 0
    for tag in _TAG.finditer(text):
        if not tag[1]:
            opened = tag
        elif opened:
            if CORRECTION.search(text, closed, opened.start()):
                answers.clear()
            answers[text[opened.end() : tag.start()].strip()] = None
            opened, closed = None, tag.end()
    # A stop string may have taken the closing tag.
    if opened and (rest := text[opened.end() :].strip()):
        answers[rest] = None
    return list(answers) or [text]


def unstyled(text: str) -> str:
    """Remove LaTeX's font commands, and shrink each run of white space to one space or line break."""
    return _SPACES.sub(lambda run: "\n" if "\n" in run[0] else " ", _STYLE.sub(r" \1", text)).strip()
