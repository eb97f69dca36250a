"""The claim's sentence, and a delta's direction."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_core.evidence.conclusions import Alternative, claim_sentence, strongest
from monte_core.evidence.statistics import TaskScore, paired

MIRROR = {"better": "worse", "worse": "better", "unclear": "unclear"}


def delta(won, lost, tasks=64):
    before = {str(n): TaskScore(float(won <= n < won + lost)) for n in range(tasks)}
    return paired(before, {str(n): TaskScore(float(n < won)) for n in range(tasks)})


@given(st.integers(0, 30), st.integers(0, 30))
def test_a_direction_is_the_side_of_zero_that_the_whole_interval_is_on(won, lost):
    found = delta(won, lost)
    assert (found.direction == "better", found.direction == "worse") == (found.low > 0, found.high < 0)
    assert delta(lost, won).direction == MIRROR[found.direction]


def rival(name, score, won, lost):
    return Alternative(name, f"a {name}", score, delta(won, lost))


@pytest.mark.parametrize(
    ("rivals", "unfinished", "rest"),
    [
        ([], 12, "No alternative was tried."),
        ([rival("guess", 0.1, 50, 0), rival("classifier", 1, 0, 7)], 0, "Worse than a classifier (-0.11)."),
        ([rival("prompt", 0.8, 3, 3)], 0, "Not shown better than a prompt (+0.00)."),
        (
            [rival("prompt", 0.7, 8, 0), rival("lookup", 0.68, 19, 10)],
            0,
            "Better than the strongest alternative, a prompt (+0.12). Not shown better than a lookup (+0.14).",
        ),
        (
            [],
            13,
            "No alternative was tried. 13 of the base model's 64 answers were cut off or blank, "
            "so its score may understate it.",
        ),
    ],
)
def test_the_sentence(rivals, unfinished, rest):
    sentence = claim_sentence(delta(42, 0), rivals, unfinished=unfinished, answers=64)
    assert sentence == f"Better than the base model (+0.66). {rest}"


def test_of_two_equal_rivals_the_one_that_is_less_clearly_beaten_is_the_strongest():
    assert strongest([rival("a", 0.5, 8, 0), rival("b", 0.5, 18, 10)]).name == "b"
