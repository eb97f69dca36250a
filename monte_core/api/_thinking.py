"""The one place where thinking text is split from an answer."""


def split_thinking(text: str) -> tuple[str, str]:
    """Return `(thinking, answer)`.

    A chat template may open the block itself, so a closing tag is enough. A block that never closes has no answer.
    """
    thinking, closed, answer = text.rpartition("</think>")
    if closed:
        return thinking.strip().removeprefix("<think>").strip(), answer.lstrip()
    if text.lstrip().startswith("<think>"):
        return text.lstrip().removeprefix("<think>").strip(), ""
    return "", text
