"""The one entry point that the CLI, MCP and notebooks share."""

from monte_core.workspace.experiments import Experiments
from monte_core.workspace.launches import Launches
from monte_core.workspace.machine import Machine
from monte_core.workspace.sharing import Sharing
from monte_core.workspace.sources import Sources


class Workspace(Sources, Experiments, Launches, Sharing, Machine):
    """monte on one data root: `Workspace(root=None, console=None)`.

    A method returns what its command prints with `--json`, or raises `monte_core.api.Refusal`.
    """
