"""Pinning a grader plugin, and loading the one that a pin names."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from monte_core.api import CanFit, CanStart, Choice, Grader, GraderPin, HasRevisions, Json, Refusal, user_path
from monte_core.context import Context
from monte_core.ledger.encoding import stored_form
from monte_core.ledger.hashing import hash_file
from monte_core.registry.function_grader import FunctionGrader
from monte_core.registry.settings import refuse_credentials

GRADER_FILE = "grader.py"


def grader_file(choice: Choice) -> Path | None:
    if not (choice.name or "").lower().endswith(".py"):
        return None
    if not (path := user_path(choice.name or "")).is_file():
        raise Refusal("E_NOT_FOUND", f"the grader file {path} does not exist", "check the path")
    return path


def grader_name(context: Context, choice: Choice) -> str:
    """Return the plugin that `--grader` names, as NAME, NAME@REVISION or FILE.py."""
    registry = context.registry
    if grader_file(choice):
        return registry.for_purpose("grader", "python")
    name = (choice.name or "").partition("@")[0] or registry.for_purpose("grader", "default")
    if name in registry.with_purpose("grader", "python"):
        raise Refusal("E_REFUSAL", f"the {name} grader is named by its path", "use --grader FILE.py")
    return name


def chosen_grader(context: Context, choice: Choice) -> Grader | CanStart:
    """Build the grader that the flags name, at its newest revision unless they name another."""
    name = grader_name(context, choice)
    newest = context.registry.grader(name, dict(choice.options))
    _, named, revision = (choice.name or "").partition("@")
    if not named or grader_file(choice):
        return newest
    if revision not in (known := _revisions(newest)):
        fix = f"give {' or '.join(f'{name}@{one}' for one in sorted(known))}"
        raise Refusal("E_NOT_FOUND", f"the grader {name} has no revision {revision!r}", fix)
    return known[revision]


def pin_grader(context: Context, choice: Choice, answers: Callable[[], list[str]]) -> GraderPin:
    """Freeze a grader's name, options and code. `answers` reads the file's references, for a grader that fits."""
    file, name = grader_file(choice), grader_name(context, choice)
    refuse_credentials(choice.options)
    grader = chosen_grader(context, choice)
    if isinstance(grader, CanFit):
        grader = chosen_grader(context, attrs.evolve(choice, options={**choice.options, **grader.fit(answers())}))
    revision = hash_file(file).hash if file else _revision(grader)
    return GraderPin(name=name, options=_options(grader), info=attrs.evolve(grader.info, revision=revision))


def pinned_grader(context: Context, pin: GraderPin) -> Grader | CanStart:
    """Build the grader that a pin names, and refuse if its code has changed."""
    grader = context.registry.grader(pin.name, pin.options)
    # A grader file is frozen in the environment, and checked with the rest of it.
    if pin.name in context.registry.with_purpose("grader", "python"):
        return grader
    if not (pinned := _revisions(grader).get(pin.info.revision or "")):
        cause = f"the code of the grader {pin.name} has changed: it was {pin.info.revision}, and is {_revision(grader)}"
        raise Refusal("E_PREFLIGHT", cause, "install the version of its plugin that the environment was added with")
    return pinned


def revised_pins(context: Context, pin: GraderPin) -> list[GraderPin]:
    """List this pin at each revision that its plugin keeps, the newest first, or nothing if it keeps just one."""
    if pin.name not in context.registry.names("grader"):
        return []
    if not isinstance(grader := context.registry.grader(pin.name, pin.options), HasRevisions):
        return []
    known = _revisions(grader)
    pins = [attrs.evolve(pin, info=attrs.evolve(one.info, revision=revision)) for revision, one in known.items()]
    return pins if pin.info.revision in known else []


def differ_in_revision(context: Context, one: GraderPin, other: GraderPin) -> bool:
    """Say whether two pins are one grader with the same options, at two revisions that its plugin keeps."""
    if (one.name, one.options) != (other.name, other.options) or one.info.revision == other.info.revision:
        return False
    return any(pin.info.revision == other.info.revision for pin in revised_pins(context, one))


def reads_labels(context: Context, pin: GraderPin) -> bool:
    return pin.name in context.registry.with_purpose("grader", "classes")


def has_details(context: Context, pin: GraderPin) -> bool:
    """Say whether a grader gives labels or fields, which grading a stored answer again recovers at no cost."""
    kinds = reads_labels(context, pin) or pin.name in context.registry.with_purpose("grader", "json")
    return kinds and pin.info.deterministic and not pin.info.destination


def _revisions(newest: Grader | CanStart) -> dict[str, Grader | CanStart]:
    return {_revision(one): one for one in (newest, *(newest.earlier() if isinstance(newest, HasRevisions) else ()))}


def _revision(grader: Grader | CanStart) -> str:
    code: Any = grader.function if isinstance(grader, FunctionGrader) else type(grader)
    return grader.info.revision or hash_file(Path(inspect.getfile(inspect.unwrap(code)))).hash


def _options(grader: Grader | CanStart) -> Json:
    """Return a grader's options without defaults, so that spelling one out, or adding one, changes no fingerprint."""
    kind: Any = type(grader)
    if kind is FunctionGrader or not attrs.has(kind):
        return {}
    return {
        field.alias: stored_form(getattr(grader, field.name))
        for field in attrs.fields(kind)
        if field.init and getattr(grader, field.name) != _default(field)
    }


def _default(field: Any) -> Any:
    return field.default.factory() if hasattr(field.default, "factory") else field.default
