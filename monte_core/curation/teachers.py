"""Finding the model that `--teacher` names: a folder, a repository, an endpoint or an experiment's checkpoint."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

import attrs

from monte_core.api import Choice, Json, Refusal, Task, is_closed_model, user_path
from monte_core.deploying.ask import find_panel
from monte_core.deploying.named import named_side, pin_named, title_of
from monte_core.deploying.promoted import Promoted, is_promoted
from monte_core.deploying.sides import Side, Stack, chosen_stack
from monte_core.evidence import naming, sampling
from monte_core.evidence.records import BASE
from monte_core.hosting.host import RunHost
from monte_core.results.open_experiment import OpenExperiment

_NAME = "teacher"
_CHECKPOINT = re.compile(r"\w{26}/\d+")
_CHUNK = re.compile(r"train@\d+")
_NO_REPOSITORY = re.compile(rf"{_CHUNK.pattern}|\w{{26}}|\w+/\d+|(?i:{naming.SELECTED}|{naming.LATEST})|")


@attrs.frozen(kw_only=True)
class Teacher:
    title: str
    """It is recorded and may be published, so it holds no path, and of a URL only the host."""
    side: Side
    stack: Stack | None
    identity: object
    """Whatever else decides its replies."""
    sampling: Json
    exam: str = _NAME
    """Whose rules of the chat template apply."""
    system: str | None = None
    """Its exam's, for a prompt that has none."""
    url: str | None = None
    closed_weight: bool = False


def find_teacher(
    given: str,
    serving: Choice,
    asked: Json,
    first: Task,
    open_experiment: Callable[[str], OpenExperiment],
    host: RunHost,
) -> Teacher:
    """Pin a teacher. One that monte trained is asked as its exam asks, apart from the sampling that is `asked`."""
    folder, (experiment, _, run) = user_path(given), given.partition("/")
    if is_promoted(folder):
        return _promoted(Promoted.open(folder), serving, asked, host)
    ledger = host.context.ledger
    # A repository's owner may share an experiment's name, so a part of an id must fit a checkpoint.
    is_here = ledger.has(experiment) and (
        _NO_REPOSITORY.fullmatch(run) or naming.checkpoints_named(ledger.history(experiment), run)
    )
    if _CHECKPOINT.fullmatch(run) or (is_here and not folder.is_dir()):
        return _checkpoint(open_experiment(experiment), run, serving, asked, host)
    model = pin_named(_NAME, given, serving, host)
    stack, merged = chosen_stack(serving, host) if model.model else None, sampling.merge(sampling.DEFAULTS, asked)
    return Teacher(
        title=title_of(attrs.evolve(model, url=urlsplit(model.url).hostname) if model.url else model),
        side=named_side(model, stack, _NAME, first, merged, host),
        stack=stack,
        identity=[
            model.model and model.model.weights,
            model.url,
            model.hosted_model,
            model.system,
            *filter(None, [model.extra]),
        ],
        sampling=merged if stack else sampling.for_hosted(model.limited(merged)),
        url=model.url,
        closed_weight=is_closed_model(name=model.hosted_model or "", url=model.url or ""),
    )


def _promoted(promoted: Promoted, serving: Choice, asked: Json, host: RunHost) -> Teacher:
    evidence, stack = promoted.evidence, promoted.stack(serving, host)
    return Teacher(
        title=f"the promoted checkpoint {evidence['checkpoint']} of {evidence['experiment']}",
        side=promoted.side(_NAME, stack, host),
        stack=stack,
        identity=evidence["checksum"],
        sampling=sampling.merge(promoted.sampling, asked),
        exam=promoted.exam,
        system=promoted.system,
    )


def _checkpoint(opened: OpenExperiment, run: str, serving: Choice, asked: Json, host: RunHost) -> Teacher:
    history = opened.history
    if _CHUNK.fullmatch(run):
        chunk = naming.find_run(history, run)
        run = f"{chunk.id}/{chunk.plan.step}"
    panel = find_panel(opened.name, lambda _: opened, run or None, serving, host)
    if (side := panel.sides[-1]).name == BASE:
        raise Refusal("E_REFUSAL", f"{opened.name} has no checkpoint", "train one, or name its base model as --teacher")
    return Teacher(
        title=f"the checkpoint {side.name} of {opened.name}",
        side=side,
        stack=panel.stack,
        identity=history.checkpoints[side.name].weights,
        sampling=sampling.merge(panel.sampling, asked),
        exam=panel.exam,
        system=panel.system,
    )
