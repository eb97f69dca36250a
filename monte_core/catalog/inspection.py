"""Looking at a model's small files when it joins an experiment, as its base or as a rival."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from monte_core.api import Json, Refusal, Task
from monte_core.catalog import sources
from monte_core.catalog.models import require_whole, small_files
from monte_core.catalog.templates import Template, has_tokenizer, template_in
from monte_core.context import Context
from monte_core.evidence.chat_rules import ChatRules, with_switch
from monte_core.evidence.records import Exam, Experiment, ModelPin, Rival

THINKING_TOKENS = 2048
"""The least room that thinking is given."""


@attrs.frozen
class Inspected:
    template: Template | None = None
    found: ChatRules = attrs.field(factory=ChatRules)
    """The rules that hold on every exam."""

    @property
    def thinks(self) -> bool:
        return bool(self.template and self.template.thinks)

    def rules(self, context: Context, exams: Sequence[Exam]) -> ChatRules:
        firsts = ((exam, next(sources.exam_tasks(context, exam.name, "E_REFUSAL"))) for exam in exams if self.thinks)
        return self.rules_for({exam.name: (task, exam.sampling) for exam, task in firsts})

    def rules_for(self, exams: Mapping[str, tuple[Task, Json]]) -> ChatRules:
        """Give the rules for exams, each named with its first task and its sampling."""
        template = self.template if self.thinks else None
        firsts = {name: (task, with_switch(self.found, sampling)) for name, (task, sampling) in exams.items()}
        opened = {name: tag for name, first in firsts.items() if template and (tag := template.opener(*first))}
        return attrs.evolve(self.found, opened=opened)


def inspect_model(
    context: Context, model: ModelPin, stack: str | None, given: str | None = None, *, is_rival: bool = False
) -> Inspected:
    """Read a model's template, or the `given` one, and refuse a model that `stack` could not ask.

    A stack that runs the user's own program may take any folder, so there only thinking is looked for.
    """
    registry = context.registry
    stack = stack or context.settings.serving
    if registry.is_mock("serving", stack):
        return Inspected(found=ChatRules(template=given))
    strict, folder = stack not in registry.with_purpose("serving", "own"), None
    if strict:
        require_whole(context, model)
    try:
        folder = small_files(context, model)
    except Refusal:
        # The machine that runs it may reach the hub where this one cannot.
        if not given:
            return Inspected(found=ChatRules(unread=strict))
    template = template_in(folder, given)
    if strict and not template and folder and has_tokenizer(folder):
        fix = "name a chat model" if is_rival else "give it one with --chat-template FILE, or name its instruct version"
        raise Refusal("E_REFUSAL", f"{model.source} has no chat template, so it is not a chat model", fix)
    applied = bool(given) or (strict and folder is not None and has_tokenizer(folder))
    joins = bool(applied and template and template.lacks_a_system_role)
    channels, switched = bool(template and template.has_channels), bool(applied and template and template.has_a_switch)
    orders = bool(template and template.prints_tools_as_json)
    found = ChatRules(template=given, joins_system=joins, channels=channels, switched=switched, orders_tools=orders)
    return Inspected(template, found)


def thinking_cautions(context: Context, experiment: Experiment, template: Template | None) -> Iterator[str]:
    """Say where a new experiment's base model will think with little room, or in a way that cannot be split off."""
    if not template:
        return
    unknown = template.marks_thinking_its_own_way
    exams = [
        exam
        for exam in experiment.exams
        if (template.thinks or unknown) and not exam.general
        if template.will_think(
            next(sources.exam_tasks(context, exam.name, "E_REFUSAL")), with_switch(experiment.chat, exam.sampling)
        )
    ]
    switch = ", or with --sampling enable_thinking=false" * template.has_a_switch
    if exams and (tokens := min(exam.sampling["max_tokens"] for exam in exams)) < THINKING_TOKENS:
        yield (
            f"the model thinks before it answers, and {tokens:,} tokens may cut it off, so that merely thinking less "
            f"would look like a gain; init again with --max-tokens {2 * THINKING_TOKENS}{switch}"
        )
    if exams and unknown:
        yield (
            "the model marks its thinking in a way that monte cannot split off, so it would be graded as part of the "
            f"answer, in GRPO's rewards too; init again with a server that parses reasoning{switch}"
        )


def with_rules(context: Context, rival: Rival, experiment: Experiment, stack: str | None) -> Rival:
    """Give a rival that is a model of its own the rules of its template, where the experiment pins any."""
    if not rival.model or not experiment.chat:
        return rival
    exams = [exam for exam in experiment.exams if rival.sits(exam)]
    return attrs.evolve(rival, chat=inspect_model(context, rival.model, stack, is_rival=True).rules(context, exams))
