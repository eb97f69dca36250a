"""Each case in paired-cases.json names its published source."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from monte_core.api import Refusal, format_limit
from monte_core.evidence import statistics
from monte_core.evidence.statistics import TaskScore, Z, guard_verdict, paired, single, tango, unpaired

CASES = json.loads(Path(__file__).with_name("paired-cases.json").read_text())


def scores(rewards, clusters=None):
    return {str(n): TaskScore(reward, clusters and str(clusters[n])) for n, reward in enumerate(rewards)}


@pytest.mark.parametrize("case", CASES)
def test_published_cases(case):
    cells = {(1, 1): "both_pass", (1, 0): "only_baseline", (0, 1): "only_candidate", (0, 0): "both_fail"}
    before, after = zip(*(pair for pair, cell in cells.items() for _ in range(case[cell])), strict=True)
    delta = paired(scores(before), scores(after))
    assert delta.method == "tango"
    for key, found in (
        ("delta", delta.value),
        ("ci_low", delta.low),
        ("ci_high", delta.high),
        ("p_value", delta.p_value),
    ):
        if case[key] is not None:
            assert found == pytest.approx(case[key], abs=case["tolerance"])


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 300))
def test_the_binary_interval_agrees_with_its_p_value_and_mirrors(lost, won, same):
    delta = tango(only_baseline=lost, only_candidate=won, tasks=lost + won + same)
    mirror = tango(only_baseline=won, only_candidate=lost, tasks=lost + won + same)
    assert -1 <= delta.low <= delta.value <= delta.high <= 1
    assert delta.improved == (won > lost and delta.p_value < 0.05)
    assert delta.low == pytest.approx(-mirror.high, abs=1e-7)


def test_the_extremes():
    assert tango(only_baseline=0, only_candidate=9, tasks=9).high == 1
    assert tango(only_baseline=9, only_candidate=0, tasks=9).low == -1
    unchanged = tango(only_baseline=0, only_candidate=0, tasks=1)
    assert (unchanged.high, unchanged.p_value) == (pytest.approx(Z**2 / (1 + Z**2)), 1)


def test_without_clusters_it_is_the_ordinary_paired_t():
    before = [(n * 7 % 10) / 10 for n in range(200)]
    after = [(n * n % 11) / 10 for n in range(200)]
    delta, reference = paired(scores(before), scores(after)), stats.ttest_rel(after, before)
    assert (delta.low, delta.high) == pytest.approx(tuple(reference.confidence_interval()))
    assert (delta.method, delta.p_value) == ("t", pytest.approx(reference.pvalue))


def test_equal_clusters_are_a_t_test_of_their_means():
    after, clusters = [n // 5 % 3 == 0 or n % 7 == 0 for n in range(100)], [n // 5 for n in range(100)]
    delta = paired(scores([0] * 100, clusters), scores(after, clusters))
    means = [sum(after[n : n + 5]) / 5 for n in range(0, 100, 5)]
    assert (delta.low, delta.high) == pytest.approx(tuple(stats.ttest_1samp(means, 0).confidence_interval()))


def test_a_gain_must_exceed_about_four_whole_tasks():
    assert not paired(scores([0.5] * 20), scores([0.69] * 20)).improved
    assert paired(scores([0.5] * 20), scores([0.70] * 20)).improved
    assert not paired(scores([0.5] * 20), scores([0.70] * 20), declared=(0, 10)).improved


def test_too_few_tasks_or_clusters_give_no_interval():
    for clusters in (None, [n % 4 for n in range(40)]):
        count = 40 if clusters else 4
        delta = paired(scores([0] * count, clusters), scores([0.9] * count, clusters))
        assert (delta.low, delta.p_value, delta.improved) == (None, 1, False)
        assert guard_verdict(delta, 0.5) == "inconclusive"


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1), st.integers(0, 30)), min_size=1, max_size=60))
def test_the_t_interval_agrees_with_its_p_value_and_stays_in_range(rows):
    before, after, clusters = zip(*rows, strict=True)
    delta = paired(scores(before, clusters), scores(after, clusters), repeats=2, declared=(0, 1))
    assert delta.improved == (delta.value > 0 and delta.p_value < 0.05)
    assert delta.low is None or -1 <= delta.low <= delta.value <= delta.high <= 1


def test_wilson_and_newcombe():
    """Newcombe 1998, example (a): 56/70 against 48/80."""
    candidate, baseline = single(scores([1] * 56 + [0] * 14)), single(scores([1] * 48 + [0] * 32))
    assert candidate[1:] == pytest.approx(tuple(stats.binomtest(56, 70).proportion_ci(method="wilson")))
    delta = unpaired(baseline, candidate)
    assert (delta.low, delta.high, delta.p_value) == (
        pytest.approx(0.0524, abs=5e-5),
        pytest.approx(0.3339, abs=5e-5),
        None,
    )


@pytest.mark.parametrize(("before", "after"), [([], []), ([1], [1, 0]), ([1], [math.nan]), ([math.inf], [1])])
def test_what_cannot_be_paired_refuses(before, after):
    with pytest.raises(Refusal, match="E_CORRUPT_STATE"):
        paired(scores(before), scores(after))


def test_planning():
    assert statistics.detectable_effect(200) == pytest.approx(0.089, abs=5e-4)
    assert statistics.tasks_for_guard(0.02) == 189
    verdicts = [guard_verdict(tango(only_baseline=0, only_candidate=0, tasks=n), 0.02) for n in (188, 189)]
    assert verdicts == ["inconclusive", "pass"]


@given(st.floats(-1, 1).filter(lambda value: abs(value) > 1e-15))
def test_rounding_never_hides_the_side_of_zero(value):
    assert float(format_limit(value)) * value > 0
