"""From a prompt's replies to its training rows."""

from collections.abc import Callable

from monte_core.api import Answer, Json, Task
from monte_core.curation.replies import Reply
from monte_core.tables.references import answer_as_text

_OLD_REPLIES = ("chosen", "rejected", "tool_calls")
"""What a row held of the replies that the teacher's replace."""


def rows_for(task: Task, replies: list[Reply], passes: Callable[[float], bool], *, pairs: bool) -> list[Json] | str:
    """Return a prompt's rows, or the reason why it has none. Of equally good replies, the first is taken."""
    if not replies:
        return "unfinished"
    graded = [(reply.reward, reply.answer) for reply in replies if reply.reward is not None]
    if not graded:
        distinct = {answer_as_text(reply.answer): reply.answer for reply in replies}
        return [_example(task, answer) for answer in distinct.values()]
    (top, best), (bottom, worst) = (pick(graded, key=lambda one: one[0]) for pick in (max, min))
    if not passes(top):
        return "none_right"
    if not pairs:
        return [_example(task, best)]
    chosen, rejected = answer_as_text(best), answer_as_text(worst)
    if bottom == top or chosen == rejected:
        return "none_worse"
    return [_prompt(task) | {"chosen": chosen, "rejected": rejected}]


def _prompt(task: Task) -> Json:
    return {name: value for name, value in task.as_row().items() if name not in _OLD_REPLIES}


def _example(task: Task, answer: Answer) -> Json:
    calls = {"tool_calls": answer.tool_calls} if answer.tool_calls else {}
    return _prompt(task) | {
        "messages": [*task.messages, {"role": "assistant", "content": answer.text.strip(), **calls}]
    }
