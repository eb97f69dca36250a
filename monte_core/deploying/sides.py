"""A model that can be asked: on a serving stack here, or behind an endpoint."""

import contextlib
from collections.abc import AsyncIterator, Callable

import attrs

from monte_core.api import CanConvert, Chat, Choice, HostedModel, Json, Refusal, ServingStack, StackInfo
from monte_core.evaluation.policy import FrozenPolicy, as_its_template_needs, checked_chat
from monte_core.evaluation.rivals import hosted_model
from monte_core.evidence.chat_rules import ChatRules
from monte_core.evidence.records import PluginSpec, Rival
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


def chosen_stack(serving: Choice, host: RunHost) -> Stack:
    name = serving.name or host.context.settings.serving or host.context.registry.default("serving")
    return Stack.of(PluginSpec(name=name, options=dict(serving.options)), host)


@attrs.frozen(kw_only=True)
class Side:
    name: str
    start: Callable[[], contextlib.AbstractAsyncContextManager[Chat]]
    info: StackInfo
    rules: ChatRules | None
    system: str | None = None
    """Replaces each task's own."""
    hosted: HostedModel | None = None
    """An endpoint's client, which holds the sampling that it is asked with."""

    @classmethod
    def served(
        cls, name: str, stack: Stack, ready: Callable[[], Servable], rules: ChatRules | None, host: RunHost
    ) -> "Side":
        """Describe a model on a stack. `ready` fetches or converts it, and is called only when it is needed."""
        return cls(name=name, start=lambda: stack.plugin.serve(ready().folder, host), info=stack.info, rules=rules)

    @classmethod
    def behind(cls, endpoint: Rival, sampling: Json, host: RunHost, *, tools: bool) -> "Side":
        timeout = host.context.settings.request_timeout or _ENDPOINT.deadline
        hosted = hosted_model(endpoint, endpoint.name, sampling, timeout, tools=tools)
        return cls(
            name=endpoint.name,
            start=lambda: hosted.connect(host),
            info=_ENDPOINT,
            rules=ChatRules(),
            system=endpoint.system,
            hosted=hosted,
        )

    @property
    def sent(self) -> Json | None:
        return self.hosted.sent if self.hosted else None

    def concurrency(self, asked: int | None) -> int:
        if asked and asked < 0:
            raise Refusal("E_REFUSAL", "--concurrency must be at least 1", "give a larger number")
        return asked or self.info.concurrency

    def deadline(self, host: RunHost) -> float:
        return host.context.settings.request_timeout or self.info.deadline

    @contextlib.asynccontextmanager
    async def policy(
        self, exam: str, sampling: Json, host: RunHost, *, metered: bool = False
    ) -> AsyncIterator[FrozenPolicy]:
        """Start the model, to be asked as `exam` asks."""
        async with self.start() as chat, contextlib.AsyncExitStack() as exits:
            if self.hosted:
                sampling = {}
            else:
                chat = as_its_template_needs(checked_chat(chat, self.deadline(host)), self.rules, exam)
            yield FrozenPolicy(
                chat, sampling, exits, rules=self.rules, system=self.system, mock=self.info.mock, metered=metered
            )
