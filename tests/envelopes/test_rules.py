from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_core.api import GraderInfo, GraderPin, Refusal
from monte_core.envelopes.approval import Asked, _require_price
from monte_core.envelopes.rules import Envelope, Meter, deadline, spend

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(hours):
    return START + timedelta(hours=hours)


def envelope(ceiling, hours=10):
    return Envelope(
        **dict.fromkeys(("id", "experiment", "experiment_id"), "x"),
        **dict.fromkeys(("recipes", "sources", "allow_set"), ()),
        created=START.isoformat(),
        ends=at(hours).isoformat(),
        runs=None,
        steps=None,
        spend=ceiling,
        allow_own_data=False,
    )


def test_spend_counts_each_box_only_while_it_and_the_envelope_are_both_there():
    meters = [
        Meter(price=100, start=at(-3), end=at(-1)),
        Meter(price=2, start=at(-5), end=at(2)),
        Meter(price=10, start=at(1), end=at(20)),
    ]
    assert spend(meters, START, at(3)) == 2 * 2 + 10 * 2
    ceilings = (1, 8, 24, 1000, None)
    assert [deadline(envelope(one), meters) for one in ceilings] == [at(0.5), at(1.5), at(3), at(10), at(10)]


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(-12, 12), st.integers(0, 12)), max_size=4),
    st.integers(1, 400),
)
def test_the_deadline_is_the_first_moment_at_the_ceiling_or_the_windows_end(boxes, ceiling):
    meters = [Meter(price=price, start=at(start), end=at(start + hours)) for price, start, hours in boxes]
    found = deadline(envelope(ceiling), meters)
    assert START < found <= at(10)
    assert spend(meters, START, found - timedelta(seconds=1)) < ceiling
    assert found == at(10) or spend(meters, START, found) == pytest.approx(ceiling)


def test_a_spend_ceiling_refuses_a_judge_on_another_host():
    def judge(url):
        return GraderPin(name="judge", options={}, info=GraderInfo(revision="1", destination=url))

    lists = dict.fromkeys(("recipes", "sources", "allow_set"), ())
    asked = Asked(hours=1, runs=None, steps=None, spend=5, allow_own_data=False, **lists)
    _require_price(asked, "dev@1", judge("http://127.0.0.1:8000/v1"))
    _require_price(asked._replace(spend=None), "dev@1", judge("https://judge.invalid/v1"))
    with pytest.raises(Refusal, match="no price"):
        _require_price(asked, "dev@1", judge("https://judge.invalid/v1"))
