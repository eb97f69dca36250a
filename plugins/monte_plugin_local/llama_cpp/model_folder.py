"""What transformers reads from a model's folder without its weights."""

import json
from pathlib import Path

import attrs

from monte_core.api import Json, Refusal
from monte_plugin_local.chat_format import ChatFormat, Prompt

# Where a request sets neither, llama-server turns thinking on and gives today's date. These are templates' own values.
_USUAL = {"enable_thinking": False, "date_string": "26 Jul 2024"}


@attrs.frozen(kw_only=True)
class ModelFolder:
    chat: ChatFormat
    context: int
    """The tokens that one conversation may hold."""
    defaults: Json
    """The template arguments with which llama-server does what the template does without them."""

    @classmethod
    def read(cls, folder: Path, context: int) -> "ModelFolder":
        """Read the folder, and cap `context` by the model's own."""
        from monte_plugin_local.models import describe_error, load_tokenizer

        try:
            config = _read(folder / "config.json")
            text = config.get("text_config") or config
            eos = (text | _read(folder / "generation_config.json")).get("eos_token_id")
            chat = ChatFormat(load_tokenizer(folder), [eos] if isinstance(eos, int) else eos or [])
            defaults = _defaults(chat)
        except Exception as error:
            cause = f"the model's tokenizer cannot be used: {describe_error(error)}"
            raise Refusal("E_SERVING", cause, "use a chat model that transformers can load") from error
        own = text.get("max_position_embeddings") or text.get("n_positions") or context
        return cls(chat=chat, context=min(context, own), defaults=defaults)

    def conversation(self, prompt: Prompt) -> Json:
        """Return a prompt as llama-server takes it."""
        tools = {"tools": prompt.tools} if prompt.tools else {}
        return {"messages": prompt.messages, "chat_template_kwargs": self.defaults | prompt.template_kwargs, **tools}


def _defaults(chat: ChatFormat) -> Json:
    def ids(arguments: Json) -> list[int]:
        return chat.prompt_ids(Prompt([{"role": "user", "content": "?"}], None, arguments))

    used = {name: value for name, value in _USUAL.items() if name in str(chat.tokenizer.chat_template)}
    return {name: value for name, value in used.items() if ids({name: value}) == ids({})}


def _read(file: Path) -> Json:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}
