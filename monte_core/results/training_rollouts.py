"""Reading a training run's sample of rollouts."""

from typing import cast

from monte_core import views
from monte_core.evidence.history import Run
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.result_files import read_lines


def with_rollouts(opened: OpenExperiment, run: Run) -> views.Run:
    """Describe a run with its sample. Only a run that succeeded pins it, so any other's is found only where it ran."""
    view = opened.view(run)
    folder, pinned = opened.context.ledger.run_folder(run), run.outcome.rollouts if run.outcome else None
    path = opened.reader.fetch(run, folder.ROLLOUTS, pinned) if pinned else folder.rollouts
    if path and path.exists() and (rollouts := list(read_lines(path))):
        view["rollouts"] = cast(list[views.TrainingRollout], rollouts)
    return view
