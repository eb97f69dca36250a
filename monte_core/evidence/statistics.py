"""Paired deltas and their intervals. docs/statistics.md gives the method and its limits.

The task is the unit, intervals are two-sided 95%, and any resampling is seeded. No correction is made for
looking at several checkpoints: that is the sealed exam's job.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from monte_core.api import Refusal
from monte_core.evidence.label_metrics import Labelled, Metric, Resampler

Z = 1.959963984540054
Range = tuple[float, float] | None
Verdict = Literal["pass", "fail", "inconclusive"]
Direction = Literal["better", "worse", "unclear"]


class TaskScore(NamedTuple):
    reward: float
    """The mean over the task's repeats."""
    cluster: str | None = None
    truncated: bool = False
    labelled: Labelled | None = None


Scores = Mapping[str, TaskScore]


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None


@attrs.frozen(kw_only=True)
class Delta:
    value: float
    low: float | None
    high: float | None
    p_value: float | None
    method: Literal["tango", "t", "bootstrap", "unpaired"]
    improved: bool = attrs.field()
    won: int | None = None
    lost: int | None = None
    truncated_flips: int | None = None
    direction: Direction = attrs.field()

    @improved.default
    def _lies_above_zero(self) -> bool:
        return self.low is not None and self.low > 0

    @direction.default
    def _side_of_zero(self) -> Direction:
        return "better" if self.improved else "worse" if self.high is not None and self.high < 0 else "unclear"


def paired(
    baseline: Scores, candidate: Scores, *, repeats: int = 1, declared: Range = None, metric: Metric | None = None
) -> Delta:
    if baseline.keys() != candidate.keys():
        odd = len(baseline.keys() ^ candidate.keys())
        raise Refusal("E_CORRUPT_STATE", f"the two evals' task sets differ by {odd} tasks", "monte fsck")
    pairs = [(baseline[task], candidate[task]) for task in baseline]
    rewards = _checked([side.reward for pair in pairs for side in pair])
    differences = [after.reward - before.reward for before, after in pairs]
    won, lost = sum(change > 0 for change in differences), sum(change < 0 for change in differences)
    clusters = _clusters(baseline)
    if metric:
        delta = _resampled(Resampler(metric, clusters, *map(_labels, zip(*pairs, strict=True))), clusters)
    elif _binary(rewards, clusters, repeats):
        delta = tango(only_baseline=lost, only_candidate=won, tasks=len(pairs))
    else:
        (value, low, high), p_value = _t_interval(differences, clusters, _width(rewards, declared))
        if declared and low is not None and high is not None:
            low, high = max(low, declared[0] - declared[1]), min(high, declared[1] - declared[0])
        delta = Delta(value=value, low=low, high=high, p_value=p_value, method="t")
    cut = sum(before.reward != after.reward and (before.truncated or after.truncated) for before, after in pairs)
    return attrs.evolve(delta, won=won, lost=lost, truncated_flips=cut)


def tango(*, only_baseline: int, only_candidate: int, tasks: int) -> Delta:
    """Compute Tango's score interval, with McNemar's uncorrected p-value, which always agrees with it."""
    b, c, n = only_baseline, only_candidate, tasks
    value = (c - b) / n

    def statistic(x: float) -> float:
        linear = (2 * n - c + b) * x - b - c
        q = (math.sqrt(max(0, linear**2 + 8 * n * b * x * (1 - x))) - linear) / (4 * n)
        excess, spread = c - b - n * x, math.sqrt(max(0, n * (2 * q + x * (1 - x))))
        return excess / spread if spread else math.copysign(math.inf, excess) if excess else 0

    def solve(target: float, left: float, right: float) -> float:
        for _ in range(60):
            middle = (left + right) / 2
            left, right = (middle, right) if statistic(middle) > target else (left, middle)
        return (left + right) / 2

    p_value = _normal_p((c - b) / math.sqrt(b + c)) if b + c else 1.0
    return Delta(value=value, low=solve(Z, -1, value), high=solve(-Z, value, 1), p_value=p_value, method="tango")


def _resampled(resampler: Resampler, clusters: Sequence[Hashable]) -> Delta:
    """Take the bootstrap's interval, and stretch it to zero unless the swap test agrees that there is a difference."""
    (value, low, high), p_value = _bootstrap(resampler, clusters, -1), 1.0
    if low is not None and high is not None and (p_value := resampler.swap_test()) >= 0.05:
        low, high = min(low, 0.0), max(high, 0.0)
    return Delta(value=value, low=low, high=high, p_value=p_value, method="bootstrap")


def _bootstrap(resampler: Resampler, clusters: Sequence[Hashable], bottom: float) -> Estimate:
    value, n = resampler.value, len(clusters)
    if _freedom(Counter(clusters).values()) < 4:
        return Estimate(value, None, None)
    # The t interval's floor. Without it, answers that are all alike would give an interval of no width.
    (low, high), half = resampler.interval(), Z**2 / n
    return Estimate(value, max(bottom, min(low, value - half)), min(1.0, max(high, value + half)))


def _labels(scores: Iterable[TaskScore]) -> list[Labelled]:
    labels = [score.labelled for score in scores]
    if None in labels:
        raise Refusal("E_VERIFICATION", "the metric needs every answer's label, and some have none", "monte fsck")
    return list(filter(None, labels))


def single(scores: Scores, *, repeats: int = 1, declared: Range = None, metric: Metric | None = None) -> Estimate:
    rewards = _checked([score.reward for score in scores.values()])
    clusters = _clusters(scores)
    if metric:
        return _bootstrap(Resampler(metric, clusters, _labels(scores.values())), clusters, 0)
    if _binary(rewards, clusters, repeats):
        n = len(rewards)
        share = sum(rewards) / n
        centre, half = share + Z**2 / (2 * n), Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
        return Estimate(share, max(0, (centre - half) / (1 + Z**2 / n)), min(1, (centre + half) / (1 + Z**2 / n)))
    (value, low, high), _ = _t_interval(rewards, clusters, _width(rewards, declared))
    if declared and low is not None and high is not None:
        low, high = max(low, declared[0]), min(high, declared[1])
    return Estimate(value, low, high)


def unpaired(baseline: Estimate, candidate: Estimate) -> Delta:
    """Compute Newcombe's square-and-add interval, for when the per-task files cannot be reached."""
    value = candidate.value - baseline.value
    if baseline.low is None or baseline.high is None or candidate.low is None or candidate.high is None:
        return Delta(value=value, low=None, high=None, p_value=None, method="unpaired")
    low = value - math.hypot(candidate.value - candidate.low, baseline.high - baseline.value)
    high = value + math.hypot(candidate.high - candidate.value, baseline.value - baseline.low)
    return Delta(value=value, low=low, high=high, p_value=None, method="unpaired")


def guard_verdict(delta: Delta, margin: float) -> Verdict:
    if delta.low is not None and delta.low > -margin:
        return "pass"
    return "fail" if delta.high is not None and delta.high < -margin else "inconclusive"


def detectable_effect(tasks: int, *, width: float = 1, discordance: float = 0.2) -> float:
    """Estimate the smallest gain seen with 80% power, if the share `discordance` of tasks changes between models."""
    return width * max(2.80 * math.sqrt(discordance / tasks), 7.85 / tasks)


def can_be_beaten(room: float, tasks: int, *, width: float = 1) -> bool:
    """Say whether a perfect model would, four times in five, be shown better than a rival that is `room` below it.

    It must win four tasks, which takes 5.5 on average.
    """
    return room * tasks >= 5.5 * width


def tasks_for_guard(margin: float, *, width: float = 1, binary: bool = True) -> int:
    """Count the fewest tasks on which unchanged results pass a guard."""
    return math.floor(Z**2 * (1 - margin) / margin) + 1 if binary else max(5, math.floor(width * Z**2 / margin) + 1)


def _t_interval(values: Sequence[float], clusters: Sequence[Hashable], width: float) -> tuple[Estimate, float]:
    from scipy.special import stdtr, stdtrit

    n = len(values)
    mean = math.fsum(values) / n
    groups = defaultdict(list)
    for value, cluster in zip(values, clusters, strict=True):
        groups[cluster].append(value - mean)
    if (freedom := _freedom([len(group) for group in groups.values()])) < 4:
        return Estimate(mean, None, None), 1.0
    squares = math.fsum((math.fsum(group) / (n - len(group))) ** 2 for group in groups.values())
    error = math.sqrt((len(groups) - 1) / len(groups) * squares)
    # The floor demands a net gain of z² whole tasks, as McNemar does; without it rare losses fool small exams.
    half, p_value = width * Z**2 / n, _normal_p(math.sqrt(n * abs(mean) / width))
    if error:
        half = max(half, float(stdtrit(freedom, 0.975)) * error)
        p_value = max(p_value, 2 * float(stdtr(freedom, -abs(mean) / error)))
    return Estimate(mean, mean - half, mean + half), p_value


def _freedom(sizes: Collection[int]) -> float:
    return sum(sizes) ** 2 / sum(size**2 for size in sizes) - 1


def _checked(rewards: list[float]) -> list[float]:
    if not rewards or not all(map(math.isfinite, rewards)):
        raise Refusal("E_CORRUPT_STATE", "a score needs at least one task and finite rewards", "monte fsck")
    return rewards


def _clusters(scores: Scores) -> list[Hashable]:
    return [index if score.cluster is None else score.cluster for index, score in enumerate(scores.values())]


def _binary(rewards: list[float], clusters: list[Hashable], repeats: int) -> bool:
    return repeats == 1 and set(rewards) <= {0, 1} and len(set(clusters)) == len(clusters)


def _width(rewards: list[float], declared: Range) -> float:
    return declared[1] - declared[0] if declared else max(1, max(rewards) - min(rewards))


def _normal_p(statistic: float) -> float:
    return math.erfc(abs(statistic) / math.sqrt(2))
