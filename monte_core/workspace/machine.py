"""This machine: its settings, plugins and installed stacks."""

import os
import platform
import shutil
from pathlib import Path
from typing import Any, get_args

import attrs

from monte_core.api import Json, Refusal, nearest, visible_gpus
from monte_core.ledger.files import names_in, remove_folder, staged_file
from monte_core.ledger.records import stored_form
from monte_core.registry.plugins import Kind
from monte_core.registry.settings import Settings, check_settings, environment_settings, stored_settings
from monte_core.runs.host import temporary_host
from monte_core.workspace.base import Base


class Machine(Base):
    def config(self) -> Json:
        stored, variables = stored_settings(self.root), environment_settings()
        values = stored_form(check_settings({**stored, **variables}))
        origins = {
            key: "environment" if key in variables else "config.toml" if key in stored else "default" for key in values
        }
        return {
            "root": str(self.root),
            **values,
            "vault": values["vault"] or str(self.root / "vault"),
            "origins": origins,
        }

    def set_config(self, key: str, value: str) -> Json:
        """An empty value restores the default."""
        import tomli_w

        stored = stored_settings(self.root)
        if value:
            if key == "vault" and "://" not in value:
                value = str(Path(value).expanduser().absolute())
            stored[key] = stored_form(check_settings({key: value}))[key]
        elif stored.pop(key, None) is None and key not in attrs.fields_dict(Settings):
            raise Refusal("E_REFUSAL", f"there is no setting {key!r}", nearest(key, attrs.fields_dict(Settings)))
        with staged_file(self.root / "config.toml") as file:
            file.write_text(tomli_w.dumps(stored), encoding="utf-8")
        return self.config()

    def plugins(self) -> list[Json]:
        return self._site.registry.describe()

    def doctor(self) -> Json:
        """What works here, and the fix for the rest."""
        existing = next(folder for folder in (self.root, *self.root.parents) if folder.exists())
        free, gpus = shutil.disk_usage(existing).free / 1e9, visible_gpus()
        usable = existing.is_dir() and os.access(existing, os.W_OK) and free > self._site.settings.min_free_gb
        described = ", ".join(f"{gpu.name} ({gpu.occupied_by or 'free'})" for gpu in gpus or ())
        checks = [
            _check("python", platform.python_version()),
            _check(
                "data root",
                f"{self.root}, {free:.0f} GB free",
                None if usable else "set MONTE_LOCAL to a writable disk",
            ),
            self._check_vault(),
            _check(
                "gpu", "no NVIDIA driver, so real runs use the CPU" if gpus is None else described or "none visible"
            ),
        ]
        return {"checks": checks, "plugins": self.plugins()}

    def _check_vault(self) -> Json:
        try:
            self._site.vault.storage.list("tombstones/")
        except Refusal as refusal:
            return _check("vault", refusal.cause, refusal.fix)
        return _check("vault", self._site.vault.url)

    def install_stack(self, name: str, *, python: str | None = None) -> Json:
        with temporary_host(self._site) as host:
            self._installer(name).install({"python": python} if python else {}, host)
        return {"name": name, "path": str(self._site.stack_folder(name))}

    def list_stacks(self) -> list[Json]:
        return [{"name": name, "path": str(self._site.stack_folder(name))} for name in names_in(self.root / "stacks")]

    def remove_stack(self, name: str) -> Json:
        installed = names_in(self.root / "stacks")
        if name not in installed:
            raise Refusal("E_NOT_FOUND", f"no stack named {name!r} is installed", nearest(name, installed))
        remove_folder(self._site.stack_folder(name))
        return {"removed": name}

    def _installer(self, name: str) -> Any:
        registry = self._site.registry
        offers = [offer for kind in get_args(Kind) for offer in registry.offers(kind)]
        for offer in offers:
            if offer.plugin.name == name and hasattr(registry.load(offer.kind, name), "install"):
                return registry.build(offer.kind, name)
        named = next((offer.plugin for offer in offers if offer.plugin.name == name), None)
        if named is None:
            raise Refusal(
                "E_NOT_FOUND", f"no stack is named {name!r}", nearest(name, [offer.plugin.name for offer in offers])
            )
        raise Refusal("E_REFUSAL", f"{name} has no runtime of its own to install", named.install or "monte doctor")


def _check(name: str, detail: str, fix: str | None = None) -> Json:
    return {"name": name, "ok": fix is None, "detail": detail, "fix": fix}
