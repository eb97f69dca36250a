"""NeMo RL v0.7.0's config keys. It ignores a misspelt one in silence, so monte checks them all."""

import difflib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monte_core.api import Algorithm, Json, Refusal, nearest

SECTIONS: dict[Algorithm, str] = {"sft": "sft", "dpo": "dpo", "grpo": "grpo", "distill": "distillation"}

# NeMo RL hands these subtrees to another library, so any key may be below them.
_FREE_FORM = (
    "env.nemo_gym",
    "policy.dtensor_cfg.automodel_kwargs",
    "policy.dtensor_cfg.env_vars",
    "policy.generation.vllm_cfg.http_server_serving_chat_kwargs",
    "policy.generation.vllm_kwargs",
    "policy.hf_config_overrides",
    "policy.megatron_cfg.env_vars",
    "policy.optimizer.kwargs",
)


@functools.cache
def _description(algorithm: Algorithm) -> Json:
    return dict(json.loads(Path(__file__).with_name("native.json").read_text())[SECTIONS[algorithm]])


def leaves(tree: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def nest(flat: Json) -> Json:
    """Dotted keys as a tree, the inverse of `leaves`. A later key replaces whatever earlier ones put in its way."""
    tree: Json = {}
    for key, value in json.loads(json.dumps(flat)).items():
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[name] = value
    return tree


def defaults(algorithm: Algorithm) -> Json:
    """NeMo RL's own example config for the algorithm, by dotted key."""
    return dict(leaves(_description(algorithm)["config"]))


def check(algorithm: Algorithm, key: str, value: Any, other_names: list[str]) -> None:
    example = defaults(algorithm)
    known = {*example, *_description(algorithm)["declared"]}
    sections = _sections(known)
    if "${" in json.dumps(value):
        raise Refusal("E_REFUSAL", f"NeMo RL would expand the ${{...}} in {key}", "give the value itself")
    if any(key.startswith(f"{free}.") and free.rpartition(".")[0] in sections for free in _FREE_FORM):
        return
    # One key at a time, so that each is checked and an envelope can tell which are set.
    if key in sections and key != "policy.scheduler":
        below = sorted(name for name in known if name.startswith(f"{key}."))
        raise Refusal("E_REFUSAL", f"{key} is a section of NeMo RL's config", f"set its keys, such as {below[0]}")
    if key not in known:
        same_name = [name for name in known if name.endswith(f".{key}")]
        close = difflib.get_close_matches(key, [*known, *other_names], n=1)
        fix = f"did you mean {' or '.join(sorted(same_name)[:3])}?" if same_name else nearest(key, close or other_names)
        raise Refusal("E_REFUSAL", f"NeMo RL's {algorithm} config has no key {key!r}", fix)
    kind = _kind(example.get(key))
    if kind and value is not None and _kind(value) != kind:
        raise Refusal("E_REFUSAL", f"nemo-rl cannot take {key}={json.dumps(value)}", f"give {kind}")


def _sections(keys: set[str]) -> set[str]:
    return {key.rsplit(".", depth)[0] for key in keys for depth in range(1, key.count(".") + 1)}


def _kind(value: Any) -> str | None:
    return {bool: "true or false", int: "a number", float: "a number"}.get(type(value))
