"""What the report shows, read from the workspace. Every score and delta is the core's, which withholds blind ones."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import attrs

from monte_core import Workspace
from monte_core.api import Json, Refusal

Curve = list[tuple[int, float]]


@attrs.frozen(kw_only=True)
class Checkpoint:
    name: str
    step: int
    training: Json
    """Its train run's row in `monte export`."""
    lost: bool
    results: dict[str, Json]
    """By exam, the results that count in the shown cohort, each with its `run`."""
    dev: Json | None
    strike: bool

    @property
    def parent(self) -> str | None:
        parent: str | None = self.training["parent"]
        return parent


class Record:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self.name = name
        self.status = workspace.status(name)
        self.measurement = workspace.show_experiment(name)
        self.runs = {row["run"]: row for row in workspace.export(name)}
        self.claim: Json | None = self.status["claim"]
        self.dev: Json = next(exam for exam in self.measurement["exams"] if exam["role"] == "visible")
        self.baseline: Json | None = next(
            (result for result in self.status["baseline"] if result["exam"] == self.dev["name"]), None
        )

    @cached_property
    def checkpoints(self) -> dict[str, Checkpoint]:
        results: dict[str, dict[str, Json]] = defaultdict(dict)
        for run in self.status["runs"]:
            if run["alias"] != "claim" and self.runs[run["id"]]["cohort"] == self.status["cohort"]:
                counted = (result for result in run["results"] if result["counts"] and result["delta"])
                results[run["checkpoint"]] |= {result["exam"]: {**result, "run": run["id"]} for result in counted}
        strikes = {cycle["checkpoint"] for cycle in self.status["cycles"] if cycle["strike"]}
        return {
            one["name"]: Checkpoint(
                name=one["name"],
                step=one["step"],
                training=self.runs[one["name"].partition("/")[0]],
                lost=one["lost"],
                results=results[one["name"]],
                dev=results[one["name"]].get(self.dev["name"]),
                strike=one["name"] in strikes,
            )
            for one in self.status["checkpoints"]
            if one["admissible"]
        }

    @cached_property
    def focus(self) -> Checkpoint | None:
        """The checkpoint that the report is about: the selected one, else the last scored, else the last trained."""
        if self.status["selected"] in self.checkpoints:
            return self.checkpoints[self.status["selected"]]
        scored = [one for one in self.checkpoints.values() if one.dev]
        return next(reversed(scored or list(self.checkpoints.values())), None)

    def ancestry(self, name: str | None) -> Iterator[Checkpoint]:
        """Yield the checkpoint, then its ancestors."""
        while name in self.checkpoints:
            yield self.checkpoints[name]
            name = self.checkpoints[name].parent

    @cached_property
    def lineage(self) -> dict[str, Checkpoint]:
        """The focus and its ancestors by name, oldest first."""
        ancestry = list(self.ancestry(self.focus.name)) if self.focus else []
        return {one.name: one for one in reversed(ancestry)}

    @cached_property
    def stages(self) -> list[list[Checkpoint]]:
        """The lineage, split wherever a fresh optimizer began."""
        stages: list[list[Checkpoint]] = []
        for checkpoint in self.lineage.values():
            if not (stages and checkpoint.training["resume"]):
                stages.append([])
            stages[-1].append(checkpoint)
        return stages

    @cached_property
    def results(self) -> list[Json]:
        """The results to show: the claim's, then the focus's on the other exams."""
        claimed = [{**result, "run": self.claim["run"]} for result in self.claim["results"]] if self.claim else []
        return [*claimed, *(self.focus.results.values() if self.focus else ())]

    @cached_property
    def diffs(self) -> list[Json | Refusal]:
        """The flipped tasks of those results. Where they are out of reach, a refusal stands in their place."""
        diffs: list[Json | Refusal] = []
        for run in dict.fromkeys(result["run"] for result in self.results):
            counted = {result["exam"] for result in self.results if result["run"] == run}
            try:
                diff = self._workspace.diff(None, f"{self.name}/{run}")
            except Refusal as refusal:
                diffs.append(refusal)
            else:
                diffs.append(
                    {part: [one for one in diff[part] if one["exam"] in counted] for part in ("exams", "won", "lost")}
                )
        return diffs

    @cached_property
    def curves(self) -> dict[str, dict[str, Curve]]:
        """The training curves, by metric and then by run."""
        smoke = {run["id"] for run in self.status["runs"] if run["smoke"]}
        curves: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(list))
        for row in self._workspace.export(self.name, "metrics"):
            if row["value"] is not None and row["run"] not in smoke:
                curves[row["metric"]][row["run"]].append((row["step"], row["value"]))
        return curves
