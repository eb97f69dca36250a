"""Trainers that run on after the monte that started them has died."""

import attrs

from monte_core.api import Refusal
from monte_core.context import Context
from monte_core.evidence.history import History, Run
from monte_core.hosting.host import Handle, handles_in


def living_jobs(context: Context, run: Run) -> list[Handle]:
    """List the jobs of a run that its launcher says are going. One that cannot be asked about is left out."""

    def is_alive(handle: Handle) -> bool:
        if handle.launcher is None:
            return False
        try:
            return context.registry.launcher(handle.launcher.name, handle.launcher.options).poll(handle.job) is None
        except Refusal:
            return False

    return list(filter(is_alive, handles_in(context.ledger.run_folder(run).work)))


def with_living_trainers(context: Context, history: History) -> History:
    """Return the history with each run that only its trainer keeps going as running, and not abandoned."""
    dead = (run for run in history.runs if run.is_unrecorded and run.plan.kind == "train")
    if not (alive := {run.id for run in dead if living_jobs(context, run)}):
        return history
    runs = (attrs.evolve(run, status="running", outlived=True) if run.id in alive else run for run in history.runs)
    return attrs.evolve(history, runs=tuple(runs))
