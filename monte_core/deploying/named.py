"""A model that the user names outside any experiment: a folder, a hub repository or an endpoint."""

import re

import attrs

from monte_core.api import Choice, Json, Refusal, Task, user_path
from monte_core.catalog.adapters import is_adapter
from monte_core.catalog.inspection import inspect_model
from monte_core.catalog.models import named_folder, small_files
from monte_core.catalog.rivals import own_rival
from monte_core.deploying.promoted import Promoted, is_promoted
from monte_core.deploying.sides import Side, Stack
from monte_core.evidence.records import Rival
from monte_core.evidence.sampling import unsent
from monte_core.hosting.converted import Servable, servable
from monte_core.hosting.host import RunHost

_OPTIONS = re.compile(r"(url|model|system|key_env|max_tokens|extra)=")


def pin_named(name: str, given: str, serving: Choice, host: RunHost) -> Rival:
    """Pin a folder, a repository, or what the options of a rival name."""
    context, fix = host.context, "name an endpoint as url=https://HOST/v1,model=NAME[,key_env=VARIABLE]"
    if re.match(r"https?://", given):
        raise Refusal("E_REFUSAL", f"{name} is an address without a model", fix)
    options = {"model": given}
    if _OPTIONS.match(given) and not user_path(given).exists():
        options = {key: value for key, _, value in (part.partition("=") for part in re.split(r",(?=\w+=)", given))}
    if not options.get("model"):
        raise Refusal("E_REFUSAL", f"{name} names no model", fix)
    mock = context.registry.is_mock("serving", serving.name or context.settings.serving)
    return own_rival(context, name, options, mock=mock)


def title_of(model: Rival) -> str:
    title = model.model.label if model.model else f"{model.hosted_model} at {model.url}"
    return title + (", with its own system prompt" if model.system else "")


def named_side(rival: Rival, stack: Stack | None, exam: str, first: Task, sampling: Json, host: RunHost) -> Side:
    """Describe a pinned model as it will answer `exam`, whose first task shows how its template behaves."""
    context, model = host.context, rival.model
    if not model or not stack:
        if lacking := unsent(sampling, rival.extra):
            host.warn(f"{rival.name} answers without {', '.join(lacking)}, which the OpenAI API lacks")
        return Side.behind(rival, sampling, host, tools=bool(first.tools))
    folder = small_files(context, model)
    if folder and is_adapter(folder):
        cause = f"{model.label} is an adapter, which would be scored on whatever base it names"
        raise Refusal("E_REFUSAL", cause, "merge it first, or judge it in an experiment with monte import")

    def ready() -> Servable:
        whole = named_folder(context, model) if folder else host.scratch()
        if is_promoted(whole) and stack.file:
            return Promoted.open(whole).servable(stack, host)
        return servable(stack.plugin, whole, model.weights, host)

    rules = inspect_model(context, model, stack.spec.name, is_rival=True).rules_for({exam: (first, sampling)})
    return attrs.evolve(Side.served(rival.name, stack, ready, rules, host), system=rival.system)
