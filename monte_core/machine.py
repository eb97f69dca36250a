"""This machine: its settings, plugins and installed stacks."""

import os
import platform
import shutil
from typing import cast

import attrs

from monte_core import views
from monte_core.api import Refusal, nearest, user_path, visible_gpus
from monte_core.context import Context
from monte_core.hosting.host import temporary_host
from monte_core.ledger.encoding import stored_form
from monte_core.ledger.files import names_in, remove_folder, staged_file
from monte_core.registry.settings import Settings, check_settings, environment_settings, stored_settings
from monte_core.vault import keys


def config(context: Context) -> views.Config:
    stored, variables = stored_settings(context.root), environment_settings()
    values = stored_form(check_settings({**stored, **variables}))
    origins = {
        key: "environment" if key in variables else "config.toml" if key in stored else "default" for key in values
    }
    vault = values["vault"] or str(context.root / "vault")
    return cast(views.Config, {"root": str(context.root), **values, "vault": vault, "origins": origins})


def set_config(context: Context, key: str, given: object) -> views.Config:
    import tomli_w

    stored = stored_settings(context.root)
    if value := ",".join(given) if isinstance(given, list | tuple) else "" if given is None else str(given):
        if key == "vault" and "://" not in value:
            value = str(user_path(value).absolute())
        stored[key] = stored_form(check_settings({key: value}))[key]
    elif stored.pop(key, None) is None and key not in attrs.fields_dict(Settings):
        raise Refusal("E_REFUSAL", f"there is no setting {key!r}", nearest(key, attrs.fields_dict(Settings)))
    with staged_file(context.root / "config.toml") as file:
        file.write_text(tomli_w.dumps(stored), encoding="utf-8")
    return config(context)


def doctor(context: Context) -> views.Doctor:
    existing = next(folder for folder in (context.root, *context.root.parents) if folder.exists())
    free, gpus = shutil.disk_usage(existing).free / 1e9, visible_gpus()
    usable = existing.is_dir() and os.access(existing, os.W_OK) and free > context.settings.min_free_gb
    described = ", ".join(f"{gpu.name} ({gpu.occupied_by or 'free'})" for gpu in gpus or ())
    root_fix = None if usable else "set MONTE_LOCAL to a writable disk"
    checks = [
        _check("python", platform.python_version()),
        _check("data root", f"{context.root}, {free:.0f} GB free", root_fix),
        _check_vault(context),
        _check("gpu", "no NVIDIA driver, so real runs use the CPU" if gpus is None else described or "none visible"),
    ]
    return {"checks": checks, "plugins": context.registry.describe()}


def _check_vault(context: Context) -> views.Check:
    try:
        context.vault.storage.list(keys.TOMBSTONES)
    except Refusal as refusal:
        return _check("vault", refusal.cause, refusal.fix)
    return _check("vault", context.vault.url)


def install_stack(context: Context, name: str, python: str | None) -> views.Stack:
    plugins = {entry.plugin.name: entry.plugin for entry in reversed(context.registry.of_kind())}
    if name not in plugins:
        raise Refusal("E_NOT_FOUND", f"no stack is named {name!r}", nearest(name, plugins))
    if not (installer := context.registry.installer(name)):
        fix = plugins[name].install or "monte doctor"
        raise Refusal("E_REFUSAL", f"{name} has no runtime of its own to install", fix)
    with temporary_host(context) as host:
        installer.install({"python": python} if python else {}, host)
    return {"name": name, "path": str(context.stack_folder(name))}


def list_stacks(context: Context) -> list[views.Stack]:
    return [{"name": name, "path": str(context.stack_folder(name))} for name in names_in(context.root / "stacks")]


def remove_stack(context: Context, name: str) -> views.RemovedStack:
    installed = names_in(context.root / "stacks")
    if name not in installed:
        raise Refusal("E_NOT_FOUND", f"no stack named {name!r} is installed", nearest(name, installed))
    remove_folder(context.stack_folder(name))
    return {"removed": name}


def _check(name: str, detail: str, fix: str | None = None) -> views.Check:
    return {"name": name, "ok": fix is None, "detail": detail, "fix": fix}
