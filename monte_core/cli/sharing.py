"""`sync`, `push`, `pull`, `prune` and `fsck`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from monte_core.api import Json
from monte_core.cli._command import command
from monte_core.cli._completion import experiment_names
from monte_core.cli._flags import CheckpointFlag, Experiment, Yes
from monte_core.cli._text import count
from monte_core.workspace import Workspace

syncing, pushing, pulling, pruning, checking = (typer.Typer() for _ in range(5))


@command(
    syncing,
    render=lambda moved: [f"in sync with {moved['vault']}: pushed {moved['pushed']}, pulled {moved['pulled']}"],
    example="monte sync tickets",
)
def sync(
    workspace: Workspace,
    experiment: Annotated[
        str | None, typer.Argument(metavar="EXP", help="Without one, all of them.", autocompletion=experiment_names)
    ] = None,
) -> Json:
    """Exchange records and per-task files with the Vault. Weights move only by push and pull."""
    return workspace.sync(experiment)


def _held(result: Json, where: str) -> list[str]:
    names = [*result["checkpoints"], *result["models"]]
    return [f"{name} is {where}" for name in names] or [f"{result['experiment']} has no weights to move"]


@command(pushing, render=lambda result: _held(result, f"in {result['vault']}"), example="monte push tickets")
def push(workspace: Workspace, experiment: Experiment, checkpoint: CheckpointFlag = None) -> Json:
    """Send checkpoints, and a base model that is a folder, to the Vault; then check that all is there."""
    return workspace.push(experiment, checkpoint=checkpoint)


@command(pulling, render=lambda result: _held(result, "here"), example="monte pull tickets")
def pull(workspace: Workspace, experiment: Experiment, checkpoint: CheckpointFlag = None) -> Json:
    """Fetch the checkpoints that the Vault holds."""
    return workspace.pull(experiment, checkpoint=checkpoint)


def _prune_lines(result: Json) -> Iterator[str]:
    yield f"removed {count(len(result['pruned']), 'checkpoint')}, {result['bytes'] / 1e9:.2f} GB"
    yield from (f"  {name} was the only copy, and is recorded as lost" for name in result["lost"])
    yield from (f"  {name} is kept: it is needed, and not in the Vault" for name in result["kept"])


@command(pruning, render=_prune_lines, example="monte prune tickets")
def prune(workspace: Workspace, experiment: Experiment, yes: Yes = False) -> Json:
    """Free local weights. The only copy of a tip or of the selection is kept; any other needs a yes."""
    return workspace.prune(experiment, yes=yes)


@command(
    checking, render=lambda result: [f"{count(result['checked'], 'item')} checked, none damaged"], example="monte fsck"
)
def fsck(workspace: Workspace) -> Json:
    """Rehash everything in the data root and the Vault, and name what is damaged."""
    return workspace.fsck()
