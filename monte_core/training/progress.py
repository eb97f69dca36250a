"""Passing a trainer's metrics on to the log, the trackers and the progress bar."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from monte_core.evidence.records import TrainPlan
from monte_core.hosting.concurrency import repeating
from monte_core.hosting.host import RunHost
from monte_core.hosting.log import Follower
from monte_core.results.result_files import parse_metrics

OnMetrics = Callable[[int, dict[str, float]], None]


@contextlib.contextmanager
def following_metrics(plan: TrainPlan, path: Path, host: RunHost, on_metrics: OnMetrics) -> Iterator[None]:
    follower, steps = Follower(path), plan.steps
    with host.context.console.progress(f"{plan.algorithm} to step {plan.step}", steps, "steps") as advance:

        def follow(last: bool = False) -> None:
            for step, metrics in parse_metrics(follower.lines(last=last)):
                shown = " ".join(f"{name} {value:.4g}" for name, value in metrics.items())
                host.log.write(f"step {step} {shown}\n")
                on_metrics(step, metrics)
                advance(min(max(step - plan.start_step, 0), steps))

        follow()
        with repeating(follow):
            yield
        follow(last=True)
