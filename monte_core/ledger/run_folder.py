"""What a run's folder holds. The watchdog, which cannot import monte, keeps a copy of the names that it needs."""

from pathlib import Path

from monte_core.ledger.files import names_in


class RunFolder:
    PLAN, STARTED, OUTCOME = RECORDS = ("plan.json", "started.json", "outcome.json")
    """In the order in which they are written and copied."""
    LOG, METRICS = "log.txt", "metrics.jsonl"
    RESULTS, UNGRADED, CHECKPOINTS, WORK = "results", "ungraded", "checkpoints", "work"

    def __init__(self, path: Path) -> None:
        self.path, self.id = path, path.name
        self.plan, self.started, self.outcome = (path / name for name in self.RECORDS)
        self.log, self.metrics, self.checkpoints = path / self.LOG, path / self.METRICS, path / self.CHECKPOINTS
        self.lock = path / "lock"
        """Held for as long as the run's process lives."""
        self.trained = path / "trained"
        """Marks a run whose trainer finished, so that a relaunch can adopt its checkpoint."""
        self.work = path / self.WORK
        """Scratch space, removed once nothing that the run started is alive."""

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / str(step)

    def records(self) -> dict[str, bytes]:
        """Read the records that exist so far, by file name."""
        return {name: (self.path / name).read_bytes() for name in names_in(self.path) if name in self.RECORDS}
