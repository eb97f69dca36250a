"""A dataset's row, as `dataset check` looks at it."""

import contextlib
import json

import attrs

from monte_core.api import Answer, Json, split_thinking
from monte_core.tables.prompts import normalise, text_key
from monte_core.tables.references import answer_as_text, said


@attrs.frozen(kw_only=True)
class Example:
    number: int
    """Counted from 1, as a plan counts the rows that overlap an exam."""
    row: Json
    prompt: list[Json]
    replies: list[Json]
    """The turn that it teaches; or the chosen one and the rejected one; or none."""
    in_exam: bool

    @classmethod
    def of(cls, number: int, row: Json, kind: str, *, in_exam: bool) -> "Example":
        prompt, replies = row["messages"], []
        if kind == "sft":
            prompt, replies = prompt[:-1], prompt[-1:]
        elif kind == "preference":
            replies = [{"role": "assistant", "content": row[side]} for side in ("chosen", "rejected")]
        return cls(number=number, row=row, prompt=prompt, replies=replies, in_exam=in_exam)

    @property
    def prompt_key(self) -> str:
        """Equal for rows that show the model the same, apart from case and spacing."""
        turns = [[turn["role"], normalise(said(turn))] for turn in self.prompt]
        return text_key(json.dumps([turns, self.row.get("tools")], sort_keys=True))

    @property
    def answer(self) -> Answer:
        """The reply that it teaches, as a grader would get it."""
        return Answer(text=split_thinking(self.replies[0]["content"])[1], tool_calls=self.replies[0].get("tool_calls"))

    @property
    def answer_text(self) -> str:
        return answer_as_text(self.answer)


def meaning(text: str) -> str:
    """Return what is equal for answers that differ only in case, spacing or the order of a JSON object's keys."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), sort_keys=True)
    return normalise(text)
