"""The hooks. A plugin is a module, named in the entry-point group `monte`, that implements some of them:

    from monte_core.api import Plugin, hookimpl

    @hookimpl
    def monte_graders():
        yield Plugin(name="short", summary="Rewards brevity", load="my_plugin.short:grade")

That module is imported by every command, so it imports nothing heavy; `load` is imported on first use.
Where `load` names an attrs class, its fields are the user's `K=V` options.
"""

from collections.abc import Callable, Iterable

import attrs
import pluggy

hookimpl = pluggy.HookimplMarker("monte")
_hookspec = pluggy.HookspecMarker("monte")


@attrs.frozen(kw_only=True)
class Plugin:
    name: str
    summary: str
    load: str
    """`module:attribute`."""
    requires: tuple[str, ...] = ()
    """Top-level modules that must be importable."""
    install: str = ""
    """The command that provides them."""
    missing: Callable[[], str | None] | None = None
    """Says what else is missing on this machine and how to get it. Shown by `plugins` and `doctor`; gates nothing."""
    preference: Callable[[], int] | None = None
    """When the user names none, the usable plugin with the highest preference above 0 is chosen."""


class Hooks:
    @_hookspec
    def monte_storage_backends(self) -> Iterable[Plugin]:
        """`name` is a URL scheme, and `load(url)` gives a `Storage`."""
        return ()

    @_hookspec
    def monte_box_providers(self) -> Iterable[Plugin]:
        """`load` is a `BoxProvider` class."""
        return ()

    @_hookspec
    def monte_serving_stacks(self) -> Iterable[Plugin]:
        """`load` is a `ServingStack` class."""
        return ()

    @_hookspec
    def monte_trainers(self) -> Iterable[Plugin]:
        """`load` is a `Trainer` class without options: its settings arrive in the recipe."""
        return ()

    @_hookspec
    def monte_graders(self) -> Iterable[Plugin]:
        """`load` is a `Grader` class, or a plain `grade(task: dict, answer: str) -> float`."""
        return ()

    @_hookspec
    def monte_environment_formats(self) -> Iterable[Plugin]:
        """`load` is an `EnvironmentFormat` class without options."""
        return ()

    @_hookspec
    def monte_launchers(self) -> Iterable[Plugin]:
        """`load` is a `Launcher` class."""
        return ()

    @_hookspec
    def monte_trackers(self) -> Iterable[Plugin]:
        """`load` is a `Tracker` class without options."""
        return ()

    @_hookspec
    def monte_commands(self) -> Iterable[Plugin]:
        """`load` is a `typer.Typer`, or a function that Typer can turn into a command."""
        return ()
