"""A sweep's trials, and which of them go on. All of it follows from the runs, so a sweep has no state of its own."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import attrs

from monte_core.api import Json
from monte_core.evidence.history import Checkpoint, History, Run
from monte_core.evidence.records import EvalPlan, InLoop, TrainPlan, hash_json
from monte_core.evidence.scoreboard import Candidate, Scoreboard

State = Literal["waiting", "running", "finished", "halved", "failed", "guard"]
TRIALS_FAULTS = ("E_VERIFICATION", "E_SERVING")
"""A run that fails in another way, as on a full disk, says nothing of its settings, and ends the sweep for now."""
_FACTOR = 3


class Rung(NamedTuple):
    """So many trials are trained until each has so many cycles."""

    trials: int
    cycles: int


def rungs(trials: int, cycles: int) -> list[Rung]:
    ladder = [Rung(trials, 1)]
    while (last := ladder[-1]).cycles < cycles:
        ladder.append(Rung(max(1, last.trials // _FACTOR), min(last.cycles * _FACTOR, cycles)))
    return ladder


def chunks_in(ladder: Sequence[Rung], *, done: int = 0, alive: int | None = None) -> int:
    """Count the chunks of some rungs, for trials that have `done` cycles and of which only `alive` are left."""
    starts = [done, *(rung.cycles for rung in ladder)]
    return sum(
        (rung.trials if alive is None else min(rung.trials, alive)) * (rung.cycles - start)
        for rung, start in zip(ladder, starts, strict=False)
    )


def grid_size(grid: Mapping[str, Sequence[Any]]) -> int:
    return math.prod(map(len, grid.values()))


def trial_settings(grid: Mapping[str, Sequence[Any]], draws: int | None, seed: int) -> list[Json]:
    """List a grid's points, or `draws` different ones of them. The keys' order makes no difference."""
    size, chosen = grid_size(grid), set[int]()
    hashes = (int(hash_json([str(seed), attempt])[7:], 16) for attempt in itertools.count())
    while draws is not None and len(chosen) < min(draws, size):
        chosen.add(next(hashes) % size)

    def point(index: int) -> Json:
        settings = {}
        for key in sorted(grid, reverse=True):
            index, at = divmod(index, len(grid[key]))
            settings[key] = grid[key][at]
        return dict(reversed(settings.items()))

    return [point(index) for index in (sorted(chosen) or range(size))]


@attrs.define(kw_only=True)
class Trial:
    number: int
    settings: Json
    runs: list[Run]
    checkpoints: list[Checkpoint] = attrs.field(factory=list)
    """One for each cycle that is trained."""
    scored: list[Candidate] = attrs.field(factory=list)
    """Those that have sat dev and every guard, up to the first that has not."""
    state: State = "waiting"

    @property
    def is_out(self) -> bool:
        return self.state in ("halved", "failed", "guard")

    @property
    def error(self) -> Json | None:
        """Why its last run failed, if that was the trial's fault."""
        last = self.runs[-1] if self.runs else None
        error = last.outcome.error if last and last.outcome and last.status == "failed" else None
        # A checkpoint whose eval failed may have been scored by hand since.
        if error and last and last.checkpoint and len(self.scored) == len(self.checkpoints):
            return None
        return error if error and error["code"] in TRIALS_FAULTS else None

    def has_reached(self, cycles: int) -> bool:
        return len(self.scored) >= cycles and not any("fail" in one.guards.values() for one in self.scored[:cycles])

    def rank(self, cycles: int) -> tuple[bool, bool, float, int]:
        """Sort the best at a rung first. One that has gone on keeps its place, whatever is scored later."""
        at = self.scored[cycles - 1]
        gone_on = any(run.started.loop and run.started.loop.cycle > cycles for run in self.runs)
        unproven = any(verdict != "pass" for verdict in at.guards.values())
        return not gone_on, unproven, -round(at.delta.value, 12), self.number


@attrs.frozen(kw_only=True)
class Sweep:
    cycles: int
    cohort: Json | None
    """That of its first eval of a checkpoint. Trials are compared in no other."""
    trials: list[Trial]
    due: list[Trial]
    """Those that have yet to reach the present rung. With none, the sweep is over."""
    chunks_left: int
    """At most: a trial that drops out takes fewer."""

    @property
    def unscored(self) -> int:
        return sum(len(trial.checkpoints) - len(trial.scored) for trial in self.due)


def sweep_runs(history: History) -> dict[str, list[Run]]:
    """Group the runs of sweeps by their key, the oldest sweep first."""
    by_key = defaultdict(list)
    for run in history.runs:
        if (place := run.started.loop) and place.sweep:
            by_key[place.key].append(run)
    return by_key


def recorded_sweep(scoreboard: Scoreboard, runs: Sequence[Run]) -> Sweep:
    place = runs[0].started.loop
    assert place and place.sweep
    asked = place.sweep
    return standings(scoreboard, runs, trial_settings(asked.grid, asked.draws, asked.seed), place.cycles)


def standings(
    scoreboard: Scoreboard, runs: Sequence[Run], settings: Sequence[Json], cycles: int, forgiven: Iterable[str] = ()
) -> Sweep:
    """Say where each trial stands, given a sweep's runs. The failure of a `forgiven` run is passed over."""
    evals = (run.plan for run in runs if isinstance(run.plan, EvalPlan) and run.admissible and run.checkpoint)
    cohort = next((plan.cohort for plan in evals), None)
    candidates = {one.checkpoint.name: one for one in scoreboard.candidates(cohort)} if cohort else {}
    trials = [Trial(number=number, settings=one, runs=[]) for number, one in enumerate(settings, 1)]
    passed_over = set(forgiven)
    for run in runs:
        if (place := run.started.loop) and place.sweep and place.cycle and run.id not in passed_over:
            _add(trials[place.sweep.trial - 1], run, place, scoreboard.history, candidates)
    alive, ladder = trials, rungs(len(trials), cycles)
    for at, rung in enumerate(ladder):
        reached = sorted((one for one in alive if one.has_reached(rung.cycles)), key=lambda one: one.rank(rung.cycles))
        short = [one for one in alive if not one.has_reached(rung.cycles)]
        for trial in short:
            trial.state = _state_on_the_way(trial, scoreboard.history)
        # More arrivals can only push a trial down, so one that is below the line is out before the rung is complete.
        places = ladder[at + 1].trials if ladder[at + 1 :] else len(reached)
        for trial in reached[places:]:
            trial.state = "halved"
        alive = reached[:places]
        if due := [one for one in short if not one.is_out]:
            left = sum(rung.cycles - len(one.checkpoints) for one in due)
            left += chunks_in(ladder[at + 1 :], done=rung.cycles, alive=len(alive) + len(due))
            for trial in alive if rung.cycles == cycles else ():
                trial.state = "finished"
            return Sweep(cycles=cycles, cohort=cohort, trials=trials, due=due, chunks_left=left)
    for trial in alive:
        trial.state = "finished"
    return Sweep(cycles=cycles, cohort=cohort, trials=trials, due=[], chunks_left=0)


def _add(trial: Trial, run: Run, place: InLoop, history: History, candidates: Mapping[str, Candidate]) -> None:
    trial.runs.append(run)
    if not (isinstance(run.plan, TrainPlan) and run.checkpoint and place.cycle == len(trial.checkpoints) + 1):
        return
    # Two machines may each have trained the same cycle. The branch of the first is the trial's.
    if not trial.checkpoints or run.plan.parent == trial.checkpoints[-1].name:
        scored = candidates.get(run.checkpoint)
        if scored and None not in scored.guards.values() and len(trial.scored) == len(trial.checkpoints):
            trial.scored.append(scored)
        trial.checkpoints.append(history.checkpoints[run.checkpoint])


def _state_on_the_way(trial: Trial, history: History) -> State:
    if any("fail" in one.guards.values() for one in trial.scored):
        return "guard"
    if trial.error or any(one.name in history.lost for one in trial.checkpoints[-1:]):
        return "failed"
    return "running" if any(run.status == "running" for run in trial.runs[-1:]) else "waiting"
