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

    @property
    def lock(self) -> Path:
        """Held for as long as the run's process lives."""
        return self.path / "lock"

    @property
    def plan(self) -> Path:
        return self.path / self.PLAN

    @property
    def started(self) -> Path:
        return self.path / self.STARTED

    @property
    def outcome(self) -> Path:
        return self.path / self.OUTCOME

    @property
    def log(self) -> Path:
        return self.path / self.LOG

    @property
    def metrics(self) -> Path:
        return self.path / self.METRICS

    @property
    def trained(self) -> Path:
        """Marks a run whose trainer finished, so that a relaunch can adopt its checkpoint."""
        return self.path / "trained"

    @property
    def work(self) -> Path:
        """Scratch space, removed once nothing that the run started is alive."""
        return self.path / self.WORK

    @property
    def checkpoints(self) -> Path:
        return self.path / self.CHECKPOINTS

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / str(step)

    def records(self) -> dict[str, bytes]:
        """Read the records that exist so far, by file name."""
        return {name: (self.path / name).read_bytes() for name in names_in(self.path) if name in self.RECORDS}
