"""What one row teaches, as token ids."""

import attrs
from jinja2 import TemplateError

from monte_core.api import Algorithm, Json, Refusal
from monte_plugin_local.chat_format import ChatFormat, Prompt

NO_LOSS = -100


@attrs.frozen
class Example:
    parts: list[Json]
    """What TRL is given. Empty when the row has nothing to learn."""
    cut: bool = False
    """The length limit removed some of an answer."""


@attrs.frozen(kw_only=True)
class Encoder:
    chat: ChatFormat
    algorithm: Algorithm
    max_length: int
    sampling: Json

    def encode(self, row: Json) -> Example:
        prompt = Prompt.of(row, self.sampling)
        try:
            if self.algorithm == "sft":
                return self._conversation(prompt)
            if self.algorithm == "dpo":
                return self._pair(prompt, row["chosen"], row["rejected"])
            ids = self.chat.prompt_ids(prompt)
        except (Refusal, TemplateError, TypeError, ValueError) as error:
            cause = f"row {row['id']} does not fit the model: {error.cause if isinstance(error, Refusal) else error}"
            raise Refusal("E_REFUSAL", cause, "correct the rows and add them again, or use another model") from error
        return Example([{"prompt_ids": ids}] if len(ids) < self.max_length else [])

    def _conversation(self, conversation: Prompt) -> Example:
        """Encode a conversation as one sequence, or as several if the template rewrites earlier turns.

        Either way, each reply follows the prompt that eval would send.
        """
        sequences: list[tuple[list[int], list[int]]] = []
        cut = False
        for index, message in enumerate(conversation.messages):
            if message["role"] != "assistant" or not index or message.get("weight") == 0:
                continue
            before = attrs.evolve(conversation, messages=conversation.messages[:index])
            prompt, reply = self.chat.turn_ids(before, message)
            room = self.max_length - len(prompt)
            cut = cut or len(reply) > room
            if room <= 0:
                continue
            continues = sequences and prompt[: len(sequences[-1][0])] == sequences[-1][0]
            earlier = sequences.pop()[1] if continues else []
            labels = earlier + [NO_LOSS] * (len(prompt) - len(earlier)) + reply[:room]
            sequences.append((prompt + reply[:room], labels))
        return Example([{"input_ids": ids, "labels": labels} for ids, labels in sequences], cut)

    def _pair(self, prompt: Prompt, *answers: str) -> Example:
        (ids, chosen), (_, rejected) = (
            self.chat.turn_ids(prompt, {"role": "assistant", "content": answer}) for answer in answers
        )
        room = max(0, self.max_length - len(ids))
        pair = {"prompt_ids": ids, "chosen_ids": chosen[:room], "rejected_ids": rejected[:room]}
        return Example([pair] if chosen[:room] != rejected[:room] else [], max(len(chosen), len(rejected)) > room)
