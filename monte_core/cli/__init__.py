"""The command line: parse, call the workspace, render."""

from monte_core.cli._main import main, run

__all__ = ["main", "run"]
