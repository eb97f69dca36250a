"""Sending progress to an experiment tracker."""

from typing import Protocol

from monte_core.api._errors import Json


class Tracker(Protocol):
    """One instance follows one run, and is never given sealed data. An exception costs only a warning."""

    def start(self, run: Json) -> None:
        """`run` is the JSON of `monte show`."""

    def log(self, step: int, metrics: dict[str, float]) -> None:
        """Training metrics as `train/loss`, and visible results as `EXAM/score`, `EXAM/delta` and so on."""

    def finish(self, status: str) -> None: ...
