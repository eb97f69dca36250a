"""What every part of `Workspace` starts from."""

import os
from pathlib import Path

from monte_core.api import Console
from monte_core.catalog.site import Site
from monte_core.registry.settings import data_root


class Base:
    def __init__(self, root: str | os.PathLike[str] | None = None, console: Console | None = None) -> None:
        self._site = Site(data_root(root), console or Console())

    @property
    def root(self) -> Path:
        return self._site.root

    def _confirm(self, question: str, *, yes: bool) -> None:
        if not yes:
            self._site.console.confirm(question)
