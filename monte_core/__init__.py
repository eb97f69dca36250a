"""monte: find out whether post-training made a model better at your task.

The public surface is `Workspace` and `monte_core.api`, `.views` and `.testing`. Everything else is private.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monte_core.workspace import Workspace

__all__ = ["Workspace"]


def __getattr__(name: str) -> Any:
    # Every plugin imports this package, and `monte --help` should not pay for the whole core.
    if name == "Workspace":
        from monte_core.workspace import Workspace

        return Workspace
    raise AttributeError(name)
