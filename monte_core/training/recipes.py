"""Recipes: an algorithm's name, or a YAML file of `algorithm`, `trainer` and `settings`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs
from attrs.validators import ge, gt

from monte_core import views
from monte_core.api import Algorithm, Json, Refusal, nearest, structure_options, user_path


class Takes(NamedTuple):
    """An algorithm's kind of source, that kind in words, and what it does with it."""

    kind: str
    source: str
    summary: str


ALGORITHMS: dict[Algorithm, Takes] = {
    "sft": Takes("sft", "a dataset of prompts with answers", "Imitate the assistant turns"),
    "dpo": Takes("preference", "a dataset of chosen and rejected answers", "Prefer one answer to another"),
    "grpo": Takes("training", "a training environment", "Raise the grader's reward"),
    "distill": Takes("prompts", "a dataset of prompts", "Imitate a teacher model on the student's own answers"),
}
_LARGEST_FILE = 2**20
_MOST_VALUES = 10_000


@attrs.frozen(kw_only=True)
class RecipeFile:
    algorithm: Algorithm
    trainer: str | None = None
    settings: dict[str, Any] | None = None


@attrs.frozen(kw_only=True)
class _Portable:
    lr: float = attrs.field(default=1, validator=ge(0))
    batch_size: int = attrs.field(default=1, validator=gt(0))
    max_length: int = attrs.field(default=1, validator=gt(0))
    lora_rank: int = attrs.field(default=0, validator=ge(0))
    group_size: int = attrs.field(default=2, validator=ge(2))
    kl: float = attrs.field(default=0, validator=ge(0))
    seed: int = attrs.field(default=0, validator=ge(0))
    teacher: str = ""


def list_recipes() -> list[views.RecipeSummary]:
    return [{"name": name, "source": one.source, "summary": one.summary} for name, one in ALGORITHMS.items()]


def load_recipe(name: str) -> RecipeFile:
    for algorithm in ALGORITHMS:
        if name == algorithm:
            return RecipeFile(algorithm=algorithm)
    path = user_path(name)
    if not path.is_file():
        raise Refusal("E_NOT_FOUND", f"no recipe or file is named {name!r}", nearest(name, ALGORITHMS))
    return structure_options(RecipeFile, _read_yaml(path), f"the recipe {path}")


def _read_yaml(path: Path) -> Json:
    import yaml

    from monte_core.tables.yaml_text import Unwanted, load_yaml

    shape = "write algorithm, trainer and settings as YAML in UTF-8, as monte recipe show sft does"
    if path.stat().st_size > _LARGEST_FILE:
        raise Refusal("E_REFUSAL", f"{path} is over 1 MiB", shape)
    try:
        content = load_yaml(path.read_text(encoding="utf-8-sig"), most_values=_MOST_VALUES, plain=True)
    except Unwanted as unwanted:
        raise Refusal("E_REFUSAL", f"{path} {unwanted.fault}", unwanted.fix) from None
    except (yaml.YAMLError, ValueError) as error:
        raise Refusal("E_REFUSAL", f"{path} cannot be read: {error}", shape) from error
    if not isinstance(content, dict):
        raise Refusal("E_REFUSAL", f"{path} is not a recipe", shape)
    return {str(key): value for key, value in content.items()}


def with_portable_types(settings: Mapping[str, Any]) -> Json:
    """Convert the settings that every trainer shares to their types, since YAML reads `1e-4` as text."""
    given = {key: value for key, value in settings.items() if key in attrs.fields_dict(_Portable) and value is not None}
    portable = structure_options(_Portable, given, "a recipe")
    return {**settings, **{key: getattr(portable, key) for key in given}}
