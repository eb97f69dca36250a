"""A model that can be asked: on a serving stack here, or behind an endpoint."""

import contextlib
from collections.abc import AsyncIterator, Callable

import attrs

from monte_core.api import CanConvert, Chat, Json, ServingStack, StackInfo, openai_chat
from monte_core.evaluation.policy import FrozenPolicy, as_its_template_needs, checked_chat
from monte_core.evidence.chat_rules import ChatRules
from monte_core.evidence.records import PluginSpec, Rival
from monte_core.evidence.sampling import for_hosted
from monte_core.hosting.converted import Servable
from monte_core.hosting.host import RunHost
from monte_core.ledger.encoding import stored_form

_ENDPOINT = StackInfo(cohort={}, concurrency=8)


@attrs.frozen
class Stack:
    """A serving stack, as this machine would run it."""

    spec: PluginSpec
    plugin: ServingStack
    info: StackInfo
    file: str | None
    """The file that it serves in place of a model's own weights, if it makes one."""

    @classmethod
    def of(cls, spec: PluginSpec, host: RunHost) -> "Stack":
        plugin = host.context.registry.serving(spec.name, spec.options)
        info = plugin.describe(host)
        return cls(spec, plugin, info, plugin.conversion(host).file if isinstance(plugin, CanConvert) else None)

    @property
    def in_words(self) -> str:
        return f"served by {self.spec.name}" + (f", as {self.file}" if self.file else "")

    @property
    def cohort(self) -> Json:
        cohort: Json = stored_form({**self.info.cohort, "serving": self.spec.name})
        return cohort


@attrs.frozen(kw_only=True)
class Side:
    name: str
    start: Callable[[], contextlib.AbstractAsyncContextManager[Chat]]
    info: StackInfo
    rules: ChatRules | None
    system: str | None = None
    """Replaces each task's own."""
    hosted: bool = False

    @classmethod
    def served(
        cls, name: str, stack: Stack, ready: Callable[[], Servable], rules: ChatRules | None, host: RunHost
    ) -> "Side":
        """Describe a model on a stack. `ready` fetches or converts it, and is called only when it is needed."""
        return cls(name=name, start=lambda: stack.plugin.serve(ready().folder, host), info=stack.info, rules=rules)

    @classmethod
    def behind(cls, endpoint: Rival) -> "Side":
        def start() -> contextlib.AbstractAsyncContextManager[Chat]:
            return openai_chat(endpoint.url or "", endpoint.hosted_model or "", key_env=endpoint.key_env)

        return cls(
            name=endpoint.name, start=start, info=_ENDPOINT, rules=ChatRules(), system=endpoint.system, hosted=True
        )

    def deadline(self, host: RunHost) -> float:
        return host.context.settings.request_timeout or self.info.deadline

    @contextlib.asynccontextmanager
    async def policy(
        self, exam: str, sampling: Json, host: RunHost, *, metered: bool = False
    ) -> AsyncIterator[FrozenPolicy]:
        """Start the model, to be asked as `exam` asks."""
        async with self.start() as chat, contextlib.AsyncExitStack() as exits:
            chat = as_its_template_needs(checked_chat(chat, self.deadline(host)), self.rules, exam)
            sampling = for_hosted(sampling) if self.hosted else sampling
            yield FrozenPolicy(
                chat, sampling, exits, rules=self.rules, system=self.system, mock=self.info.mock, metered=metered
            )
