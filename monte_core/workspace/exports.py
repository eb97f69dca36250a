"""An experiment as tables."""

from collections.abc import Iterator
from datetime import datetime

from monte_core.api import Json, Refusal, nearest
from monte_core.evidence.history import Run
from monte_core.remote.boxes import Box, known_boxes
from monte_core.runs import exporting
from monte_core.runs.histories import history_of, named_run
from monte_core.workspace.base import Base

_TABLES = ("runs", "tasks", "metrics")


class Exports(Base):
    def export(self, name: str, table: str = "runs") -> Iterator[Json]:
        """The rows of `runs`, `tasks` or `metrics`, for `EXP` or `EXP/RUN`. Every row has the same keys."""
        site = self._site
        if table not in _TABLES:
            raise Refusal("E_REFUSAL", f"there is no table {table!r}", nearest(table, _TABLES))
        history, only = named_run(site, name) if "/" in name else (history_of(site, name), None)
        runs = (only,) if only else history.runs
        if table == "tasks":
            return exporting.task_rows(site, history, runs)
        if table == "metrics":
            return exporting.metric_rows(site, history, runs)
        boxes = known_boxes(site)
        costs = {run.id: cost for run in runs if (cost := _cost(run, boxes)) is not None}
        return exporting.run_rows(site, history, runs, costs)


def _cost(run: Run, boxes: list[Box]) -> float | None:
    """The run's own time at its box's price. A box's name can be used again once it has ended."""
    began = datetime.fromisoformat(run.started.time)
    box = next((box for box in reversed(boxes) if box.name == run.started.box and box.launched <= began), None)
    if box is None or box.price is None or run.outcome is None or run.outcome.seconds is None:
        return None
    return box.price * run.outcome.seconds / 3600
