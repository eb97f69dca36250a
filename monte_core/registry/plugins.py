"""The installed plugins. A broken one costs only the commands that need it."""

import importlib.metadata
import importlib.util
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

import attrs
import pluggy

from monte_core.api import Json, Plugin, Refusal, nearest, structure_options
from monte_core.api._hooks import Hooks

Kind = Literal["storage", "box", "serving", "trainer", "grader", "format", "launcher", "tracker", "command"]

_HOOKS: dict[Kind, tuple[str, str]] = {
    "storage": ("monte_storage_backends", "storage scheme"),
    "box": ("monte_box_providers", "box provider"),
    "serving": ("monte_serving_stacks", "serving stack"),
    "trainer": ("monte_trainers", "trainer"),
    "grader": ("monte_graders", "grader"),
    "format": ("monte_environment_formats", "environment format"),
    "launcher": ("monte_launchers", "launcher"),
    "tracker": ("monte_trackers", "tracker"),
    "command": ("monte_commands", "command"),
}


@attrs.frozen(kw_only=True)
class Offer:
    kind: Kind
    plugin: Plugin
    distribution: str


@attrs.frozen(kw_only=True)
class _Broken:
    name: str
    distribution: str
    reason: str


class Registry:
    def __init__(self, disabled: Iterable[str] = ()) -> None:
        self._offers: dict[tuple[Kind, str], list[Offer]] = defaultdict(list)
        self.broken: list[_Broken] = []
        for entry, distribution in _entry_points(_import_path()):
            if {entry.name, distribution}.isdisjoint(disabled):
                try:
                    offers = _offers_of(entry.load(), distribution)
                except (Exception, SystemExit) as error:
                    reason = f"failed to load: {type(error).__name__}: {error}"
                    self.broken.append(_Broken(name=entry.name, distribution=distribution, reason=reason))
                    continue
                for offer in offers:
                    self._offers[offer.kind, offer.plugin.name].append(offer)

    def offers(self, kind: Kind) -> list[Offer]:
        return [offer for (of_kind, _), offers in self._offers.items() if of_kind == kind for offer in offers]

    def load(self, kind: Kind, name: str) -> Any:
        """The object that the plugin's `load` names."""
        noun = _HOOKS[kind][1]
        code: Any = "E_STORAGE" if kind == "storage" else "E_BOX" if kind == "box" else "E_REFUSAL"
        if (kind, name) not in self._offers:
            broken = "".join(f"; {one.distribution} {one.reason}" for one in self.broken)
            fix = nearest(name, [offer.plugin.name for offer in self.offers(kind)])
            raise Refusal(code if kind == "storage" else "E_NOT_FOUND", f"no {noun} is named {name!r}{broken}", fix)
        offer = self._offers[kind, name][0]
        if obstacle := self._obstacle(offer):
            raise Refusal(code, f"the {noun} {name} {obstacle[0]}", obstacle[1])
        try:
            return pkgutil.resolve_name(offer.plugin.load)
        except (Exception, SystemExit) as error:
            cause = f"the {noun} {name} from {offer.distribution} failed to load: {type(error).__name__}: {error}"
            raise Refusal(code, cause, offer.plugin.install or f"reinstall {offer.distribution}") from error

    def build(self, kind: Kind, name: str, options: Json | None = None) -> Any:
        return structure_options(self.load(kind, name), options or {}, f"the {_HOOKS[kind][1]} {name}")

    def default(self, kind: Kind) -> str:
        wanted = [(offer.plugin.preference(), offer) for offer in self.offers(kind) if offer.plugin.preference]
        ranked = [offer for rank, offer in sorted(wanted, key=lambda pair: -pair[0]) if rank > 0]
        if not ranked:
            names = ", ".join(offer.plugin.name for offer in self.offers(kind))
            raise Refusal("E_REFUSAL", f"there is no default {_HOOKS[kind][1]}", f"name one with --{kind}: {names}")
        # With none usable, loading the favourite says what to install.
        return next((offer for offer in ranked if not self._obstacle(offer)), ranked[0]).plugin.name

    def describe(self) -> list[Json]:
        rows = [self._describe(offer) for kind in get_args(Kind) for offer in self.offers(kind)]
        return rows + [{"kind": "plugin", **attrs.asdict(one), "summary": "", "ready": False} for one in self.broken]

    def _describe(self, offer: Offer) -> Json:
        plugin, obstacle = offer.plugin, self._obstacle(offer)
        try:
            reason = f"{obstacle[0]} ({obstacle[1]})" if obstacle else plugin.missing() if plugin.missing else None
        except Exception as error:
            reason = f"failed its own check: {type(error).__name__}: {error}"
        return {
            "kind": offer.kind,
            "name": plugin.name,
            "distribution": offer.distribution,
            "summary": plugin.summary,
            "ready": reason is None,
            "reason": reason,
        }

    def _obstacle(self, offer: Offer) -> tuple[str, str] | None:
        """Why a plugin cannot be used, and the fix."""
        providers = [one.distribution for one in self._offers[offer.kind, offer.plugin.name]]
        if len(providers) > 1:
            fix = "uninstall one, or name it in MONTE_DISABLE_PLUGINS"
            return f"is offered by both {' and '.join(providers)}", fix
        if absent := [module for module in offer.plugin.requires if not importlib.util.find_spec(module)]:
            return f"needs {', '.join(absent)}", offer.plugin.install or f"pip install {' '.join(absent)}"
        return None


def _import_path() -> tuple[tuple[str, int], ...]:
    """Changes when a distribution is installed or removed."""
    return tuple((folder, Path(folder).stat().st_mtime_ns) for folder in sys.path if Path(folder).exists())


@lru_cache(1)
def _entry_points(import_path: object) -> list[tuple[importlib.metadata.EntryPoint, str]]:
    """Scanning every distribution costs more than most commands, so a process does it once for each `import_path`."""
    # Reading a distribution's name parses its whole metadata, so do that once for each.
    name_of = cache(lambda distribution: distribution.name if distribution else "unknown")
    return [(entry, name_of(entry.dist)) for entry in importlib.metadata.entry_points(group="monte")]


def _offers_of(module: object, distribution: str) -> list[Offer]:
    """Each plugin gets a manager of its own, so that its failure cannot stop another's hook."""
    manager = pluggy.PluginManager("monte")
    manager.add_hookspecs(Hooks)
    manager.register(module)
    manager.check_pending()
    offers = [
        Offer(kind=kind, plugin=plugin, distribution=distribution)
        for kind, (hook, _) in _HOOKS.items()
        for plugins in getattr(manager.hook, hook)()
        for plugin in plugins
    ]
    if not all(isinstance(offer.plugin, Plugin) for offer in offers):
        raise TypeError("a hook yielded something that is not a monte_core.api.Plugin")
    return offers
