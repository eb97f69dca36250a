"""For plugin authors. Put `pytest_plugins = ["monte_core.testing"]` in your `conftest.py`."""

from monte_core.testing._cli import Monte, Result, monte
from monte_core.testing._storage import StorageSuite

__all__ = ["Monte", "Result", "StorageSuite", "monte"]
