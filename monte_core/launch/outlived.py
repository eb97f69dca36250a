"""What a launch does about a trainer that outlived its monte: it waits for the same chunk, and ends any other."""

from monte_core.evidence.history import Run
from monte_core.evidence.records import InLoop, Plan, TrainPlan
from monte_core.hosting.host import RunHost, handles_in
from monte_core.launch.recovery import end_orphans, record_ending
from monte_core.results.open_experiment import OpenExperiment
from monte_core.training.progress import OnMetrics, following_metrics


def _outlived(opened: OpenExperiment) -> list[Run]:
    return [run for run in opened.history.runs if run.outlived]


def _is_awaited(opened: OpenExperiment, run: Run, plan: Plan, place: InLoop | None = None) -> bool:
    """Say whether a run trains this very chunk, or that of another trial in the same sweep."""
    handles, theirs = handles_in(opened.context.ledger.run_folder(run).work), run.started.loop
    is_wanted = isinstance(plan, TrainPlan) and plan.trains_as(run.plan)
    if place and place.sweep and theirs and theirs.sweep and theirs.key == place.key:
        is_wanted |= theirs.sweep.trial != place.sweep.trial
    return is_wanted and any(one.completes_job for one in handles)


def trainer_warnings(opened: OpenExperiment, plan: Plan, place: InLoop | None = None) -> list[str]:
    """Say what launching `plan` will do to each such trainer."""
    return [
        f"the trainer of {run.name} is still running, and this launch will "
        + ("wait for it" if _is_awaited(opened, run, plan, place) else "end it")
        for run in _outlived(opened)
    ]


def end_other_trainers(opened: OpenExperiment, plan: Plan, place: InLoop | None) -> bool:
    """End those that this launch does not wait for, and return whether there were any."""
    others = [run for run in _outlived(opened) if not _is_awaited(opened, run, plan, place)]
    for run in others:
        _end(opened, run)
        opened.context.console.warn(f"ended what the abandoned run {run.id} left running")
    return bool(others)


def await_trainer(opened: OpenExperiment, plan: TrainPlan, host: RunHost, on_metrics: OnMetrics) -> None:
    """Wait for the trainer of this same chunk, as part of the new run. Stopping that run stops the trainer."""
    for run in (run for run in _outlived(opened) if _is_awaited(opened, run, plan)):
        folder = opened.context.ledger.run_folder(run)
        host.say(f"waiting for the trainer of {run.id}, which is still running")
        try:
            with following_metrics(plan, folder.metrics, host, on_metrics):
                for handle in handles_in(folder.work):
                    if spec := handle.launcher:
                        launcher = opened.context.registry.launcher(spec.name, spec.options)
                        while launcher.poll(handle.job) is None:
                            host.pause(0.5)
        finally:
            _end(opened, run)


def _end(opened: OpenExperiment, run: Run) -> None:
    end_orphans(opened.context, run)
    record_ending(opened.context, run, "abandoned")
    opened.refresh()
