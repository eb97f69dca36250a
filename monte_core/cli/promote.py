"""`promote` and `verify`."""

from typing import Annotated

import typer

from monte_core import views
from monte_core.cli._command import argument, command, option
from monte_core.cli._flags import Experiment
from monte_core.cli._text import count, interval
from monte_core.workspace import Workspace

promoting, verifying = typer.Typer(), typer.Typer()


def _verified_lines(report: views.Verification) -> list[str]:
    return [
        f"verified {report['path']}: {count(report['files'], 'file')} of {report['checkpoint']}",
        f"  {report['conclusion']}",
        f"  claim on {report['exam']}: {interval(report['delta'])}",
        *(f"  against {name}: {interval(delta)}  {delta['direction']}" for name, delta in report["rivals"].items()),
    ]


def _promoted_lines(report: views.Verification) -> list[str]:
    return [f"promoted {report['experiment']}", *_verified_lines(report)]


@command(promoting, render=_promoted_lines, example="monte promote tickets --confirm tickets --dest tickets-model")
def promote(
    workspace: Workspace,
    experiment: Experiment,
    dest: Annotated[str, option("DIR|URL", "A new folder, here or in a bucket.")],
    confirm: Annotated[str, option("EXP", "The experiment's name, typed out.", show_default=False)] = "",
) -> views.Verification:
    """Copy the checkpoint that an improved claim scored, with a model card and its evidence."""
    return workspace.promote(experiment, confirm=confirm, dest=dest)


@command(verifying, render=_verified_lines, example="monte verify tickets-model")
def verify(workspace: Workspace, folder: Annotated[str, argument("DIR", "A promoted folder.")]) -> views.Verification:
    """Recompute a promoted folder's hashes and statistics, offline."""
    return workspace.verify(folder)
