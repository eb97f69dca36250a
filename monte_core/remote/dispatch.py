"""The way to a box from other commands. SSH is imported only once a box must be reached."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from monte_core import views
from monte_core.api import Code, LaunchRequest, Refusal
from monte_core.boxes.records import Box, choose_box, known_boxes, open_boxes
from monte_core.context import Context
from monte_core.evidence.history import Run

if TYPE_CHECKING:
    from monte_core.launch.loop import LoopRuns


def launch_on_box(
    context: Context, request: LaunchRequest, *, dry: bool, yes: bool
) -> "views.Preview | views.Run | LoopRuns | None":
    """None for a dry run without a box, which is then planned here."""
    from monte_core.remote.checkout import pushed_checkout

    checkout = pushed_checkout(Path.cwd())
    if dry and request.box is None and not open_boxes(context):
        context.console.warn("there is no box, so this plan is made here; a box may observe another cohort")
        return None
    box = choose_box(context, request.box, "E_REMOTE")
    require_ssh("E_REMOTE")
    from monte_core.remote.launching import launch_remote

    fetch_results(context, request.experiment, but=box)
    return cast(
        "views.Preview | views.Run | LoopRuns", launch_remote(context, box, checkout, request, dry=dry, yes=yes)
    )


def fetch_results(context: Context, experiment: str | None, *, weights: bool = False, but: Box | None = None) -> None:
    """Collect what boxes still hold of an experiment. Without `weights`, large ones are left for later."""
    for box in known_boxes(context):
        if box != but and any(experiment in (None, name) for name in box.pending().values()):
            try:
                require_ssh("E_REMOTE")
            except Refusal as refusal:
                context.console.warn(f"no news from box {box.name}: {refusal.cause} ({refusal.fix})")
                continue
            from monte_core.remote.collection import catch_up

            catch_up(context, box, everything=weights)


def stop_on_box(context: Context, run: Run) -> bool:
    """Stop a run that is on a box, and return whether it was on one."""
    if box := _box_running(context, run):
        from monte_core.remote import watching

        watching.stop(context, box, run)
    return box is not None


def log_on_box(context: Context, run: Run, *, follow: bool) -> Iterator[str] | None:
    """Return the log of a run that is on a box, or None for any other."""
    if not (box := _box_running(context, run)):
        return None
    from monte_core.remote import watching

    return watching.log(context, box, run, follow=follow)


def _box_running(context: Context, run: Run) -> Box | None:
    """The box to ask about a run, unless it is over and the Vault has its log."""
    if run.status not in ("running", "abandoned") or run.started.box is None:
        return None
    for box in known_boxes(context):
        if (installed := box.installed) and installed.machine == run.started.machine:
            if box.state != "ended":
                require_ssh("E_REMOTE")
                return box
            if run.status == "running":
                cause = f"{run.name} was lost with box {box.name}, which has ended"
                raise Refusal("E_NOT_RUNNING", cause, "launch it again")
    return None


def warn_of_lost_runs(context: Context, runs: list[views.RunSummary]) -> None:
    """Only a run's own machine writes its outcome, so these read as running for ever."""
    for run in (run for run in runs if run["status"] == "running" and run["box"]):
        named = [
            box for box in known_boxes(context) if box.name == run["box"] and box.record.launched <= run["started"]
        ]
        if named and named[-1].state == "ended":
            context.console.warn(f"{run['experiment']}/{run['id']} will never finish, since box {run['box']} has ended")


def require_ssh(code: Code) -> None:
    if not importlib.util.find_spec("paramiko"):
        raise Refusal(code, "boxes need paramiko", "pip install 'monte[box]'")
