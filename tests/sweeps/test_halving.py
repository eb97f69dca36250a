"""The halving rule, on the records of whole sweeps with any scores."""

import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_core.evidence import halving
from support.tools import CHECKOUT


@pytest.mark.parametrize(("trials", "cycles", "chunks"), [(9, 9, 21), (27, 27, 81), (4, 3, 6), (1, 5, 5), (5, 1, 5)])
def test_the_cost(trials, cycles, chunks):
    assert halving.chunks_in(halving.rungs(trials, cycles)) == chunks


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 200), st.integers())
def test_draws_are_different_points_of_the_grid(sizes, draws, seed):
    grid = {f"key{at}": list(range(size)) for at, size in enumerate(sizes)}
    every, drawn = (halving.trial_settings(grid, count, seed) for count in (None, draws))
    assert len({tuple(point.values()) for point in every}) == halving.grid_size(grid)
    assert [point for point in every if point in drawn] == drawn
    assert len(drawn) == min(draws, len(every))


@pytest.mark.parametrize("seed", range(12))
def test_the_best_third_go_on_and_the_plans_count_is_exact(seed, monkeypatch):
    # The benchmark's simulation, which this also keeps working.
    monkeypatch.setattr(sys, "path", [str(CHECKOUT / "benchmarks"), *sys.path])
    import false_promotions as simulated

    chance = random.Random(seed)
    count, cycles = chance.randint(1, 20), chance.randint(1, 10)
    monkeypatch.setattr(simulated, "TRIALS", count)
    monkeypatch.setattr(simulated, "SWEEP_CYCLES", cycles)
    simulation = simulated.Sweep(12, chance)
    simulation.run()
    board, settings = simulation.scoreboard(), [{}] * count
    ladder, chunks = halving.rungs(count, cycles), [run for run in simulation.runs if run.plan.kind == "train"]

    assert len(chunks) == halving.chunks_in(ladder)
    for done, chunk in enumerate(chunks):
        before = simulation.runs[: simulation.runs.index(chunk)]
        assert halving.standings(board, before, settings, cycles).chunks_left == len(chunks) - done
    trials = halving.standings(board, simulation.runs, settings, cycles).trials
    for rung in ladder:
        scores = [
            (len(one.scored) > rung.cycles, one.scored[rung.cycles - 1].delta.value)
            for one in trials
            if one.scored[rung.cycles - 1 :]
        ]
        assert len(scores) == rung.trials
        assert all(round(on - off, 9) >= 0 for went, on in scores for other, off in scores if went and not other)
