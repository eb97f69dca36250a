"""`status`. It is typed more than any other command, so it imports as little as it can."""

from monte_core.api import Json, Refusal
from monte_core.runs.status import experiment_status
from monte_core.workspace.base import Base


class Statuses(Base):
    def status(self, experiment: str) -> Json:
        if not (self.root / "boxes").exists():
            return experiment_status(self._site, experiment)
        from monte_core.workspace.boxes import hear_from_boxes, warn_of_lost_runs

        hear_from_boxes(self._site, experiment)
        status = experiment_status(self._site, experiment)
        warn_of_lost_runs(self._site, status["runs"])
        return status

    def overview(self) -> Json:
        """`monte status` with no name."""
        from monte_core.remote.boxes import open_boxes

        experiments = [self._summary(name) for name in self._site.ledger.names()]
        return {"experiments": experiments, "boxes": [box.as_json() for box in open_boxes(self._site)]}

    def _summary(self, name: str) -> Json:
        try:
            status = self.status(name)
        except Refusal as refusal:
            # One damaged experiment must not hide the others, or a box that is billing.
            return {"experiment": name, "error": refusal.as_json()}
        selected = (cycle["delta"] for cycle in status["cycles"] if cycle["checkpoint"] == status["selected"])
        return {
            **{key: status[key] for key in ("experiment", "model", "mock", "selected", "claim", "next")},
            "runs": len(status["runs"]),
            "running": sum(run["status"] == "running" for run in status["runs"]),
            "cycles": len(status["cycles"]),
            "dev_delta": next(selected, None),
            "error": None,
        }
