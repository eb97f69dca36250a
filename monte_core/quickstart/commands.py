"""Writing the commands that would take quickstart's steps by hand."""

import shlex
from collections.abc import Mapping
from typing import Any

import attrs

from monte_core.api import InitRequest, Json
from monte_core.api._options import as_assignments, as_flags


def init_flags(request: InitRequest) -> Json:
    return {
        "model": request.model,
        "after": request.after,
        "chat_template": request.chat_template,
        "visible": request.visible,
        "sealed": request.sealed,
        "guard": [f"{name}:{margin}" for name, margin in request.guards.items()],
        "rival": [f"{name}:{','.join(as_assignments(options))}" for name, options in request.rivals.items()],
        "fair": request.fair,
        "must_beat": request.must_beat,
        "metric": request.metric,
        "slice": request.slices,
        "general": request.general,
        "reveal_sealed": request.reveal_sealed,
        **attrs.asdict(request.measure),
        "serving": request.serving.name,
        "serving_set": request.serving.options,
    }


def command(*words: str, **flags: Any) -> str:
    """Write a command, without the flags that are None or False. A list or a mapping repeats its flag."""
    argv = ["monte", *words]
    for name, value in flags.items():
        flag = f"--{name.rstrip('_').replace('_', '-')}"
        if isinstance(value, Mapping):
            argv += as_flags(flag, value)
        elif isinstance(value, list | tuple):
            argv += [word for item in value for word in (flag, item)]
        elif value is not None and value is not False:
            argv += [flag] if value is True else [flag, str(value)]
    return shlex.join(argv)
