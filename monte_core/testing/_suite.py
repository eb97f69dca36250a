"""What the conformance suites share."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil
import pytest

from monte_core.api import Console, Host, Json
from monte_core.catalog.site import Site
from monte_core.evidence.records import Selected
from monte_core.runs.host import RunHost
from monte_core.runs.output import Log
from monte_core.testing._cli import Monte

T = TypeVar("T")


class PluginSuite:
    name: str
    """The plugin's name."""

    @pytest.fixture
    def options(self) -> Json:
        """The plugin's `K=V` options, or a trainer's settings."""
        return {}

    @pytest.fixture
    def _site(self, monte: Monte) -> Site:
        return Site(monte.root, Console())

    @pytest.fixture
    def _host(self, _site: Site, tmp_path: Path) -> Iterator[Host]:
        before = _descendants()
        yield RunHost(_site, tmp_path / "work", Log(None), Selected(name="process"))
        assert not _descendants() - before, "the plugin left a process running"


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def write_rows(path: Path, rows: Iterable[Json]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def wait_for(look: Callable[[], T | None], seconds: float, pause: float) -> T:
    deadline = time.monotonic() + seconds
    while (found := look()) is None:
        assert time.monotonic() < deadline, f"still waiting after {seconds:g} s"
        time.sleep(pause)
    return found
