"""Feeding trackers. They get nothing sealed, and their failure is only a warning."""

import contextlib
from collections.abc import Iterable, Iterator

from monte_core.api import Json, Refusal, Tracker
from monte_core.catalog.site import Site
from monte_core.runs.grading import explain
from monte_core.runs.output import Log


def tracker_names(site: Site, asked: Iterable[str]) -> list[str]:
    """A name that no plugin has is refused. One whose package is absent is not: it costs a warning later."""
    names = list(dict.fromkeys([*asked, *site.settings.track]))
    for name in names:
        if name not in [offer.plugin.name for offer in site.registry.offers("tracker")]:
            site.registry.load("tracker", name)
    return names


class Tracking:
    def __init__(self, site: Site, names: Iterable[str]) -> None:
        self._site = site
        self._names = list(names)
        self._started: dict[str, Tracker] = {}
        self._failed: set[str] = set()

    def start(self, run: Json) -> None:
        for name in self._names:
            with self._tolerating(name):
                tracker = self._site.registry.build("tracker", name)
                tracker.start(run)
                self._started[name] = tracker

    def training(self, step: int, metrics: dict[str, float]) -> None:
        self._log(step, {f"train/{name}": value for name, value in metrics.items()})

    def results(self, run: Json) -> None:
        metrics: dict[str, float] = {}
        for result in run["results"]:
            if result["role"] == "sealed":
                continue
            values = {"score": result["score"], "truncated": result["truncated"], **_limits("delta", result["delta"])}
            values |= {f"rival/{name}/score": score for name, score in result["rival_scores"].items()}
            for name, delta in result["rivals"].items():
                values |= _limits(f"rival/{name}/delta", delta)
            exam = result["exam"].partition("@")[0]
            if sum(other["exam"].startswith(f"{exam}@") for other in run["results"]) > 1:
                exam = result["exam"]
            metrics |= {f"{exam}/{name}": value for name, value in values.items() if value is not None}
        self._log(run["step"], metrics)

    def finish(self, status: str) -> None:
        """Even a tracker that failed midway is told, so that it does not show the run as running for ever."""
        for name, tracker in self._started.items():
            with self._tolerating(name):
                tracker.finish(status)

    def _log(self, step: int, metrics: dict[str, float]) -> None:
        for name, tracker in self._started.items():
            if metrics and name not in self._failed:
                with self._tolerating(name):
                    tracker.log(step, dict(metrics))

    @contextlib.contextmanager
    def _tolerating(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if name not in self._failed:
                self._failed.add(name)
                why = f"{error.cause} ({error.fix})" if isinstance(error, Refusal) else explain(error)
                why = " ".join(Log(None).redact(why).split())
                self._site.console.warn(f"the tracker {name} failed, and the run goes on without it: {why}")


def _limits(name: str, delta: Json | None) -> Json:
    return {name: delta["value"], f"{name}_low": delta["low"], f"{name}_high": delta["high"]} if delta else {}
