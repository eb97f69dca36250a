"""What the report shows, read from the workspace. Every score and delta is the core's, which withholds blind ones."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import attrs

from monte_core import Workspace, views
from monte_core.api import Json, Refusal

Curve = list[tuple[int, float]]


class Result(views.ExamResult):
    run: str


@attrs.frozen(kw_only=True)
class Checkpoint:
    name: str
    step: int
    parent: str | None
    training: Json
    """Its train run's row in `monte export`."""
    lost: bool
    results: dict[str, Result]
    """By exam, the results that count in the shown cohort."""
    dev: Result | None
    strike: bool

    @property
    def dev_delta(self) -> views.Delta | None:
        return self.dev["delta"] if self.dev else None


def _of_run(result: views.ExamResult, run: str) -> Result:
    return {**result, "run": run}


class Record:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self.name = name
        self.status = workspace.status(name)
        self.measurement = workspace.show_experiment(name)
        self.runs = {row["run"]: row for row in workspace.export(name)}
        self.claim = self.status["claim"]
        self.dev = next(exam for exam in self.measurement["exams"] if exam["role"] == "visible")
        self.baseline = next((one for one in self.status["baseline"] if one["exam"] == self.dev["name"]), None)

    @cached_property
    def left_out(self) -> dict[str, str]:
        """Why each fair rival that is not scored does not apply to the task or the stack."""
        unscored = {one["name"]: one["left_out"] for one in self._workspace.list_rivals(self.name) if one["left_out"]}
        return self.measurement["left_out"] | unscored

    @cached_property
    def checkpoints(self) -> dict[str, Checkpoint]:
        results: dict[str | None, dict[str, Result]] = defaultdict(dict)
        for run in self.status["runs"]:
            if run["alias"] != "claim" and self.runs[run["id"]]["cohort"] == self.status["cohort"]:
                counted = (result for result in run["results"] if result["counts"] and result["delta"])
                results[run["checkpoint"]] |= {result["exam"]: _of_run(result, run["id"]) for result in counted}
        strikes = {cycle["checkpoint"] for cycle in self.status["cycles"] if cycle["strike"]}
        return {
            one["name"]: Checkpoint(
                name=one["name"],
                step=one["step"],
                parent=one["parent"],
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

    @property
    def lead(self) -> views.ExamResult | None:
        """The result that the page breaks down: the claim's, else the focus's on dev, else the base model's."""
        return self.claim["results"][0] if self.claim else (self.focus and self.focus.dev) or self.baseline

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
    def results(self) -> list[Result]:
        """The results to show: the claim's, then the focus's on the other exams."""
        claimed = [_of_run(result, self.claim["run"]) for result in self.claim["results"]] if self.claim else []
        return [*claimed, *(self.focus.results.values() if self.focus else ())]

    @cached_property
    def diffs(self) -> list[views.Diff | Refusal]:
        """The flipped tasks of those results. Where they are out of reach, a refusal stands in their place."""
        diffs: list[views.Diff | Refusal] = []
        for run in dict.fromkeys(result["run"] for result in self.results):
            counted = {result["exam"] for result in self.results if result["run"] == run}
            try:
                diff = self._workspace.diff(None, f"{self.name}/{run}")
            except Refusal as refusal:
                diffs.append(refusal)
            else:
                won, lost = ([flip for flip in diff[side] if flip["exam"] in counted] for side in ("won", "lost"))
                exams = [exam for exam in diff["exams"] if exam["exam"] in counted]
                diffs.append({**diff, "exams": exams, "won": won, "lost": lost})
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
