"""Observing what this machine would evaluate with, and so which cohort an eval would be in."""

import attrs

from monte_core.api import Choice, EnvInfo, Host, Json, ServingStack, StackInfo
from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import PluginSpec
from monte_core.hosting.grading import describe
from monte_core.ledger.encoding import stored_form
from monte_core.results.open_experiment import OpenExperiment


@attrs.frozen(kw_only=True)
class EvalSetup:
    """What this machine would evaluate with."""

    serving: PluginSpec
    stack: ServingStack
    info: StackInfo
    environments: dict[str, EnvInfo]

    @property
    def cohort(self) -> Json:
        fields = {key: value for info in self.environments.values() for key, value in info.cohort.items()}
        cohort: Json = stored_form({**fields, **self.info.cohort, "serving": self.serving.name})
        return cohort


def observe(opened: OpenExperiment, choice: Choice, host: Host, *, as_shown: bool) -> EvalSetup:
    """Choose the serving stack, and ask it and each exam's format what could move a score.

    With `as_shown`, the default stack is that of the scores which `status` shows, not that of the newest baseline.
    """
    context = opened.context
    serving = choose_serving(context, opened.history, choice, as_shown=as_shown)
    stack = context.registry.serving(serving.name, serving.options)
    environments = {name: describe(context, one.environment(context.root), host) for name, one in opened.exams.items()}
    return EvalSetup(serving=serving, stack=stack, info=stack.describe(host), environments=environments)


def choose_serving(context: Context, history: History, choice: Choice, *, as_shown: bool) -> PluginSpec:
    """Choose the stack. `--serving` with options says everything; either one alone builds on the default."""
    default = history.default_serving
    if as_shown and (source := history.tickets[-1] if history.tickets else history.shown):
        default = source.serving
    if default is None or choice.name not in (None, default.name) or (choice.name and choice.options):
        name = choice.name or context.settings.serving or context.registry.default("serving", mock=bool(history.mock))
        return PluginSpec(name=name, options=dict(choice.options))
    return PluginSpec(name=default.name, options={**default.options, **choice.options})
