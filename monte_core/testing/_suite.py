"""What the conformance suites share."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil
import pytest

from monte_core.api import Console, Host, Json
from monte_core.context import Context
from monte_core.evidence.records import PluginSpec
from monte_core.hosting.host import RunHost
from monte_core.hosting.log import Log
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
    def _context(self, monte: Monte) -> Context:
        return Context(monte.root, Console())

    @pytest.fixture
    def _host(self, _context: Context, tmp_path: Path) -> Iterator[Host]:
        before = _descendants()
        launcher = _context.registry.for_purpose("launcher", "direct")
        yield RunHost(_context, tmp_path / "work", Log(None), PluginSpec(name=launcher))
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
