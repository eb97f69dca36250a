"""monte: find out whether post-training made a model better at your task.

The public surface is `Workspace` and `monte_core.api`, `.views` and `.testing`. Everything else is private.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from monte_core.workspace import Workspace as Workspace

# Every plugin imports this package, and `monte --help` should not pay for the whole core.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"workspace": ["Workspace"]})
