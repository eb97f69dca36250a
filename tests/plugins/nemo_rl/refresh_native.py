"""Rebuild the plugin's native.json. Run it with NeMo RL's interpreter, from the root of a NeMo RL checkout:

python refresh_native.py > .../monte_plugin_nemo_rl/native.json
"""

import contextlib
import dataclasses
import importlib
import json
import sys
import typing

BASES = {"sft": "sft", "dpo": "dpo", "grpo": "grpo_math_1B", "distillation": "distillation_math"}


def declared(kind, prefix=""):
    """The dotted keys of a pydantic model, a dataclass or a TypedDict, through unions."""
    if typing.get_origin(kind) in (list, dict, typing.Literal):
        return
    for member in typing.get_args(kind):
        yield from declared(member, prefix)
    if hasattr(kind, "model_fields"):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
    else:
        fields = typing.get_type_hints(kind) if typing.is_typeddict(kind) or dataclasses.is_dataclass(kind) else {}
    for name, member in fields.items():
        yield prefix + name
        yield from declared(member, f"{prefix}{name}.")


def describe(section, base):
    from nemo_rl.models.generation.vllm import VllmConfig
    from nemo_rl.utils.config import load_config
    from omegaconf import OmegaConf

    schema = importlib.import_module(f"nemo_rl.algorithms.{section}").MasterConfig
    config = OmegaConf.to_container(load_config(f"examples/configs/{base}.yaml"))
    keys = set(declared(schema))
    if "generation" in config["policy"]:
        keys.update(declared(VllmConfig, "policy.generation."))
    return {"config": config, "declared": sorted(keys)}


if __name__ == "__main__":
    sys.path.insert(0, ".")
    with contextlib.redirect_stdout(sys.stderr):
        sections = {section: describe(section, base) for section, base in BASES.items()}
    credit = "Example configs and schema keys of NVIDIA NeMo RL v0.7.0. Copyright NVIDIA Corporation, Apache-2.0."
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in {"credit": credit, **sections}.items())
    print("{\n" + ",\n".join(lines) + "\n}")
