"""From `monte sweep`'s flags to the first chunk of each trial, and to how far an earlier launch of it got."""

import attrs

from monte_core.api import Host, Json, Refusal, SweepRequest, TrainRequest
from monte_core.evidence import halving
from monte_core.evidence.halving import Sweep
from monte_core.evidence.records import InLoop, InSweep, hash_json
from monte_core.launch.loop import fields_of, require_counts
from monte_core.ledger.encoding import canonical, stored_form
from monte_core.registry.settings import refuse_credentials
from monte_core.results.open_experiment import OpenExperiment
from monte_core.training.chunk_rows import discard
from monte_core.training.plan import PreparedChunk, plan_train
from monte_core.training.recipes import load_recipe, with_portable_types

MOST_TRIALS = 1000
_SAME_CHUNK = (
    "algorithm",
    "trainer",
    "settings",
    "seed",
    "source_fingerprint",
    "rows",
    "parent",
    "step",
    "label",
)
"""What makes a chunk the same. The launcher is not among them, so a sweep can be finished elsewhere."""


@attrs.frozen(kw_only=True)
class Trials:
    opened: OpenExperiment
    mark: InLoop
    settings: list[Json]
    """What differs in each."""
    first_chunks: list[PreparedChunk]
    """For their plans and requests. Any rows that were written for them are gone."""
    forgiven: frozenset[str]

    def standings(self) -> Sweep:
        runs = halving.sweep_runs(self.opened.history).get(self.mark.key, [])
        return halving.standings(self.opened.scoreboard, runs, self.settings, self.mark.cycles, self.forgiven)

    def place(self, trial: int, cycle: int) -> InLoop:
        assert self.mark.sweep
        return attrs.evolve(self.mark, cycle=cycle, sweep=attrs.evolve(self.mark.sweep, trial=trial))

    def steps_left(self, sweep: Sweep) -> int:
        """The most steps that it can still take. Under `--epochs`, trials' chunks may differ in length."""
        return sweep.chunks_left * max(chunk.plan.steps for chunk in self.first_chunks)


def typed_grid(request: SweepRequest) -> dict[str, list[object]]:
    """Return the grid with its values as the trainer will get them, or refuse."""
    require_counts(cycles=request.cycles, keep=request.keep, trials=request.trials, parallel=request.parallel)
    if request.patience is not None:
        raise Refusal("E_REFUSAL", "a sweep stops its trials by halving, and takes no patience", "leave it out")
    if not request.grid:
        raise Refusal("E_REFUSAL", "a sweep needs settings to try", "add --try lr=1e-4,3e-4,1e-3")
    grid = {}
    for key, values in request.grid.items():
        if isinstance(values, str) or not 0 < len(values) <= MOST_TRIALS:
            raise Refusal("E_REFUSAL", f"--try {key} needs a list of 1 to {MOST_TRIALS:,} values", f"--try {key}=A,B")
        grid[key] = stored_form([with_portable_types({key: value})[key] for value in values])
        if len(set(map(canonical, grid[key]))) < len(values):
            raise Refusal("E_REFUSAL", f"--try {key} has the same value twice", "give each value once")
    size = halving.grid_size(grid)
    if (request.trials or 0) > size:
        cause = f"--trials {request.trials} is more than the {size:,} settings in the grid"
        raise Refusal("E_REFUSAL", cause, "leave --trials out to try them all")
    if (request.trials or size) > MOST_TRIALS:
        cause = f"that is {request.trials or size:,} trials, and a sweep has at most {MOST_TRIALS:,}"
        raise Refusal("E_REFUSAL", cause, "try fewer values, or draw from the grid with --trials T")
    return grid


def plan_trials(opened: OpenExperiment, request: SweepRequest, host: Host) -> Trials:
    """Plan every trial's first chunk, so that a setting which the trainer refuses stops the sweep before it begins."""
    refuse_credentials(request)
    grid, seed = typed_grid(request), opened.experiment.seed
    settings = halving.trial_settings(grid, request.trials, seed)
    shared = TrainRequest(**fields_of(TrainRequest, request))
    chunks = []
    for tried in settings:
        asked = attrs.evolve(shared, settings={**request.settings, **tried})
        chunks.append(chunk := plan_train(opened, asked, host, needs_baseline=False))
        discard(chunk.chunk.rows, chunk.manifests, opened)
    identities = [hash_json([getattr(chunk.plan, field) for field in _SAME_CHUNK]) for chunk in chunks]
    for at, identity in enumerate(identities):
        if (first := identities.index(identity)) < at:
            cause = f"to the trainer {chunks[0].plan.trainer}, {settings[first]} and {settings[at]} are the same"
            raise Refusal("E_REFUSAL", cause, "try values that differ; see monte recipe show")
    given = {**(load_recipe(request.recipe).settings or {}), **request.settings}
    asked_for = InSweep(
        trial=0,
        grid=grid,
        draws=request.trials,
        seed=seed,
        settings=stored_form({key: value for key, value in given.items() if key not in grid}),
        epochs=request.epochs,
        parallel=request.parallel,
    )
    key = hash_json([request.cycles, identities])
    mark = InLoop(
        key=key, cycles=request.cycles, cycle=0, source=chunks[0].plan.source, keep=request.keep, sweep=asked_for
    )
    trials = Trials(opened=opened, mark=mark, settings=settings, first_chunks=chunks, forgiven=frozenset())
    earlier = trials.standings().trials
    # Until one trial has a score, the fault may as well lie with the machine, so all get another try.
    if all(trial.state == "failed" and not trial.scored for trial in earlier):
        failed = (run.id for trial in earlier for run in trial.runs if run.status == "failed")
        return attrs.evolve(trials, forgiven=frozenset(failed))
    return trials
