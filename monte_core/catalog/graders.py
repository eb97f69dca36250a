"""Pinning a grader plugin, and loading the one that a pin names."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from monte_core.api import Answer, Choice, Grade, Grader, GraderInfo, GraderPin, Json, Refusal, Task
from monte_core.catalog.site import Site
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.records import stored_form
from monte_core.registry.settings import refuse_credentials

GRADER_FILE = "grader.py"


@attrs.frozen
class _FunctionGrader:
    function: Callable[[Json, str], float]
    info: GraderInfo = attrs.field(factory=GraderInfo)

    def grade(self, task: Task, answer: Answer) -> Grade:
        return Grade(reward=self.function({**task.as_row(), "prompt": task.prompt}, answer.text))


def grader_file(choice: Choice) -> Path | None:
    if not (choice.name or "").lower().endswith(".py"):
        return None
    if not (path := Path(choice.name or "").expanduser()).is_file():
        raise Refusal("E_NOT_FOUND", f"the grader file {path} does not exist", "check the path")
    return path


def pin_grader(site: Site, choice: Choice, answers: Callable[[], list[str]]) -> GraderPin:
    """`answers` reads the file's distinct references, which only some graders ask for."""
    file = grader_file(choice)
    if choice.name == "file":
        raise Refusal("E_REFUSAL", "the file grader is named by its path", "use --grader FILE.py")
    name = "file" if file else choice.name or "exact"
    refuse_credentials(choice.options)
    grader = _build(site, name, dict(choice.options))
    if hasattr(grader, "fit"):
        grader = _build(site, name, {**choice.options, **grader.fit(answers())})
    revision = hash_file(file).hash if file else _revision(grader)
    return GraderPin(name=name, options=_options(grader), info=attrs.evolve(grader.info, revision=revision))


def pinned_grader(site: Site, pin: GraderPin) -> Grader:
    grader = _build(site, pin.name, pin.options)
    # A grader file is frozen in the environment, and checked with the rest of it.
    if pin.name != "file" and _revision(grader) != pin.info.revision:
        cause = f"the code of the grader {pin.name} has changed: it was {pin.info.revision}, and is {_revision(grader)}"
        raise Refusal("E_PREFLIGHT", cause, "install the version of its plugin that the environment was added with")
    return grader


def _build(site: Site, name: str, options: Json) -> Grader:
    loaded = site.registry.load("grader", name)
    if inspect.isclass(loaded):
        grader: Grader = site.registry.build("grader", name, options)
        return grader
    if options:
        raise Refusal("E_REFUSAL", f"the grader {name} takes no options", "drop --grader-set")
    return _FunctionGrader(loaded)


def _revision(grader: Grader) -> str:
    code: Any = grader.function if isinstance(grader, _FunctionGrader) else type(grader)
    return grader.info.revision or hash_file(Path(inspect.getfile(inspect.unwrap(code)))).hash


def _options(grader: Grader) -> Json:
    """Without defaults, so that spelling one out, or a later release adding one, changes no fingerprint."""
    kind: Any = type(grader)
    if kind is _FunctionGrader or not attrs.has(kind):
        return {}
    return {
        field.alias: stored_form(getattr(grader, field.name))
        for field in attrs.fields(kind)
        if field.init and getattr(grader, field.name) != _default(field)
    }


def _default(field: Any) -> Any:
    return field.default.factory() if hasattr(field.default, "factory") else field.default
