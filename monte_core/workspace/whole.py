"""All of the workspace's parts in one class."""

from monte_core.workspace.boxes import Boxes
from monte_core.workspace.envelopes import Envelopes
from monte_core.workspace.experiments import Experiments
from monte_core.workspace.exports import Exports
from monte_core.workspace.launches import Launches
from monte_core.workspace.machine import Machine
from monte_core.workspace.quickstart import Quickstart
from monte_core.workspace.sharing import Sharing
from monte_core.workspace.sources import Sources
from monte_core.workspace.statuses import Statuses


class Workspace(Quickstart, Sources, Experiments, Statuses, Exports, Launches, Envelopes, Sharing, Boxes, Machine):
    """monte on one data root: `Workspace(root=None, console=None)`.

    A method returns what its command prints with `--json`, or raises `monte_core.api.Refusal`.
    """
