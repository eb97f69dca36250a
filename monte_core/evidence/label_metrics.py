"""Macro-F1 and balanced accuracy, which are not means over tasks, and the seeded resampling that judges them.

Both average over the labels that some task has. A reply that names no label, or several, misses its own label and
counts against no other.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

Metric = Literal["macro_f1", "balanced_accuracy"]
TITLES: dict[Metric, str] = {"macro_f1": "macro-F1", "balanced_accuracy": "balanced accuracy"}
METRICS: dict[str, Metric | None] = {"reward": None, "accuracy": None, **{metric: metric for metric in TITLES}}
"""What each name of a measure stands for, where None is the mean reward."""
FEWEST_TASKS = 5
"""A label with fewer cannot be judged: one task moves its recall by a quarter or more."""

_DRAWS, _DRAWS_AT_ONCE = 2000, 50


class Labelled(NamedTuple):
    label: str
    named: tuple[str | None, ...]
    """For each repeat, the one label that the reply names."""


class Resampler:
    """One side's labels on an exam, or two sides' whose difference is wanted.

    Clusters that hold the same labels are drawn together, so the cost does not grow with the tasks, and neither their
    order nor their ids can change a result.
    """

    def __init__(self, metric: Metric, clusters: Sequence[Hashable], *sides: Sequence[Labelled]) -> None:
        import numpy
        from scipy.sparse import coo_array

        codes = {label: code for code, label in enumerate(sorted({one.label for one in sides[0]}))}
        groups = defaultdict(list)
        for cluster, *task in zip(clusters, *sides, strict=True):
            replies = (tuple(sorted(codes.get(name or "", -1) for name in side.named)) for side in task)
            groups[cluster].append((codes[task[0].label], tuple(replies)))
        kinds = sorted(Counter(tuple(sorted(group)) for group in groups.values()).items())

        self._metric, self._shape = metric, (len(sides), 3, len(codes))
        cells = [
            (row, (3 * side + count) * len(codes) + code)
            for row, (group, _) in enumerate(kinds)
            for label, replies in group
            for side, named in enumerate(replies)
            for count, code in _counted(label, named)
        ]
        size = (len(kinds), 3 * len(sides) * len(codes))
        self._tallies: Any = coo_array((numpy.ones(len(cells)), tuple(numpy.array(cells).T)), shape=size).tocsr()
        self._sizes = numpy.array([count for _, count in kinds])
        self._whole = self._totals(self._sizes[None])
        self.value = float(self._statistic(self._whole)[0])

    def interval(self) -> tuple[float, float]:
        """Return the middle 95% of a bootstrap over clusters. A label that a draw misses is left out of its average."""
        import numpy

        total = self._sizes.sum()
        draws = (chance.multinomial(total, self._sizes / total, _DRAWS_AT_ONCE) for chance in _batches())
        values = numpy.concatenate([self._statistic(self._totals(weights)) for weights in draws])
        low, high = numpy.quantile(values, [0.025, 0.975])
        return float(low), float(high)

    def swap_test(self) -> float:
        """Return how often swapping the two sides' replies, in random clusters, gives a difference as large."""
        as_large = 0
        for chance in _batches():
            moved = self._totals(chance.binomial(self._sizes, 0.5, (_DRAWS_AT_ONCE, len(self._sizes))))
            swapped = self._statistic(self._whole - moved + moved[:, ::-1])
            as_large += int((abs(swapped) >= abs(self.value) - 1e-12).sum())
        return (as_large + 1) / (_DRAWS + 1)

    def _totals(self, weights: Any) -> Any:
        return (weights @ self._tallies).reshape(-1, *self._shape)

    def _statistic(self, totals: Any) -> Any:
        support, named, right = (totals[:, :, count] for count in range(3))
        out_of = (support + named) / 2 if self._metric == "macro_f1" else support
        scores = (right / out_of.clip(min=0.5)).sum(-1) / (support > 0).sum(-1)
        return scores[:, 1] - scores[:, 0] if self._shape[0] == 2 else scores[:, 0]


def _counted(label: int, replies: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield what one task's replies add to: 0 for a label's support, 1 for its being named, 2 for being right."""
    for named in replies:
        yield 0, label
        if named >= 0:
            yield 1, named
        if named == label:
            yield 2, label


def _batches() -> Iterator[Any]:
    import numpy

    # NumPy promises never to change this generator's draws, so promoted evidence goes on verifying.
    return iter([numpy.random.RandomState(0)] * (_DRAWS // _DRAWS_AT_ONCE))
