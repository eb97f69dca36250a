"""Macro-F1 and balanced accuracy, against scikit-learn and against plain loops."""

import itertools
import random

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score, recall_score

from monte_core.evidence.label_metrics import Labelled, Resampler
from monte_core.evidence.statistics import TaskScore, paired, single

LABEL, REPLY = st.sampled_from("abcd"), st.sampled_from([*"abcde", None])
TASKS = st.lists(st.tuples(LABEL, REPLY, REPLY), min_size=1, max_size=40)
METRIC = st.sampled_from(["macro_f1", "balanced_accuracy"])


def reference(metric, labels, replies):
    score = f1_score if metric == "macro_f1" else recall_score
    return score(
        labels, [reply or "-" for reply in replies], labels=sorted(set(labels)), average="macro", zero_division=0
    )


def sides(tasks, cluster=lambda n: None):
    return [
        {
            str(n): TaskScore(float(task[side] == task[0]), cluster(n), False, Labelled(task[0], (task[side],)))
            for n, task in enumerate(tasks)
        }
        for side in (1, 2)
    ]


def difference(metric, tasks):
    labels, before, after = zip(*tasks, strict=True)
    return reference(metric, labels, after) - reference(metric, labels, before)


@given(TASKS, METRIC)
@settings(max_examples=40)
def test_values_are_scikit_learns_whatever_the_order_or_the_side(tasks, metric):
    before, after = sides(tasks)
    delta = paired(before, after, metric=metric)
    labels, _, replies = zip(*tasks, strict=True)
    assert single(after, metric=metric).value == pytest.approx(reference(metric, labels, replies))
    assert delta.value == pytest.approx(difference(metric, tasks))
    assert paired(*sides(tasks[::-1]), metric=metric) == delta
    assert paired(after, before, metric=metric).value == pytest.approx(-delta.value)
    assert (delta.low is None) == (len(tasks) < 5)
    assert delta.low is None or -1 <= delta.low <= delta.value <= delta.high <= 1
    assert delta.direction == "unclear" or delta.p_value < 0.05


def test_the_interval_is_that_of_a_plain_bootstrap_over_clusters():
    chance = random.Random(1)
    labels = chance.choices("abc", [6, 3, 1], k=50)
    clusters = [[(label, chance.choice([label, "a"]), chance.choice([label] * 4 + [None]))] * 4 for label in labels]

    def macro_f1(tasks, side):
        pairs = [(task[0], task[side]) for task in tasks]
        present, mentions = {label for label, _ in pairs}, [*itertools.chain(*pairs)]
        return numpy.mean([2 * pairs.count((label, label)) / mentions.count(label) for label in present])

    samples = ([*itertools.chain(*chance.choices(clusters, k=50))] for _ in range(4000))
    draws = [macro_f1(sample, 2) - macro_f1(sample, 1) for sample in samples]
    tasks = [*itertools.chain(*clusters)]

    delta = paired(*sides(tasks, lambda n: str(n // 4)), metric="macro_f1")
    alone = paired(*sides(tasks), metric="macro_f1")

    assert (delta.low, delta.high) == pytest.approx(list(numpy.quantile(draws, [0.025, 0.975])), abs=0.025)
    assert alone.high - alone.low < 0.6 * (delta.high - delta.low)


def test_the_swap_test_is_near_the_exact_one():
    tasks = [
        ("a", "b", "a"),
        ("a", None, "a"),
        ("b", "a", "b"),
        ("b", "b", "c"),
        ("c", "a", "c"),
        ("c", "b", "c"),
        ("a", "a", "a"),
    ]
    swaps = itertools.product(*([task, (task[0], task[2], task[1])] for task in tasks))
    as_large = [abs(difference("macro_f1", one)) >= abs(difference("macro_f1", tasks)) - 1e-9 for one in swaps]
    assert paired(*sides(tasks), metric="macro_f1").p_value == pytest.approx(numpy.mean(as_large), abs=0.025)


def test_a_rare_label_that_convinces_the_bootstrap_alone_is_not_better():
    tasks = [("a", "a", "a")] * 100 + [("rare", "a", "rare")] * 4
    scores = sides(tasks)
    low, _ = Resampler("macro_f1", range(104), *([one.labelled for one in side.values()] for side in scores)).interval()

    delta = paired(*scores, metric="macro_f1")

    assert low > 0.4
    assert (delta.low, delta.direction) == (0, "unclear")
    assert delta.p_value == pytest.approx(2 / 2**4, abs=0.02)


def test_the_draws_never_change_since_promoted_evidence_depends_on_them():
    tasks = [("abc"[n % 3], "abc"[n % 2], "abc"[n % 3] if n % 7 else None) for n in range(60)]
    delta = paired(*sides(tasks), metric="macro_f1")
    assert (delta.low, delta.high, delta.p_value) == pytest.approx((0.538564753, 0.765236277, 1 / 2001), abs=1e-9)


def test_answers_that_are_all_alike_still_leave_doubt():
    before, after = sides([("a", "a", "a"), ("b", "b", "b")] * 10)
    assert single(after, metric="macro_f1").low < 0.85
    assert paired(before, after, metric="macro_f1").low < -0.15
