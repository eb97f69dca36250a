"""For plugin authors: the real CLI on a temporary data root, and a conformance suite for each hook.
Put `pytest_plugins = ["monte_core.testing"]` in your `conftest.py`."""

from monte_core.testing._cli import Monte, Result, monte
from monte_core.testing._commands import CommandSuite, TrackerSuite
from monte_core.testing._environments import FormatSuite, GraderSuite
from monte_core.testing._machines import BoxProviderSuite, CloudProviderSuite, LauncherSuite
from monte_core.testing._models import ServingSuite, TrainerSuite
from monte_core.testing._rivals import RivalSuite
from monte_core.testing._storage import StorageSuite

__all__ = [
    "BoxProviderSuite",
    "CloudProviderSuite",
    "CommandSuite",
    "FormatSuite",
    "GraderSuite",
    "LauncherSuite",
    "Monte",
    "Result",
    "RivalSuite",
    "ServingSuite",
    "StorageSuite",
    "TrackerSuite",
    "TrainerSuite",
    "monte",
]
