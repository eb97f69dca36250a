"""Feeding trackers. They get nothing sealed, and their failure is only a warning."""

from collections.abc import Callable, Iterable

from monte_core.api import Json, Refusal, Tracker
from monte_core.catalog.site import Site
from monte_core.runs.grading import explain


def tracker_names(site: Site, asked: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys([*asked, *site.settings.track]))
    for name in names:
        if name not in [offer.plugin.name for offer in site.registry.offers("tracker")]:
            site.registry.load("tracker", name)
    return names


class Tracking:
    def __init__(self, site: Site, names: Iterable[str]) -> None:
        self._site = site
        self._trackers: dict[str, Tracker] = {}
        for name in names:
            try:
                self._trackers[name] = site.registry.build("tracker", name)
            except Refusal as refusal:
                site.console.warn(f"not tracking: {refusal.cause} ({refusal.fix})")

    def start(self, run: Json) -> None:
        self._each(lambda tracker: tracker.start(run))

    def training(self, step: int, metrics: dict[str, float]) -> None:
        self._each(lambda tracker: tracker.log(step, {f"train/{name}": value for name, value in metrics.items()}))

    def results(self, run: Json) -> None:
        metrics: dict[str, float] = {}
        for result in run["results"]:
            if result["role"] != "sealed":
                delta = result["delta"] or {}
                values = {"score": result["score"], "truncated": result["truncated"], "delta": delta.get("value")}
                values |= {"delta_low": delta.get("low"), "delta_high": delta.get("high")}
                exam = result["exam"].partition("@")[0]
                metrics |= {f"{exam}/{name}": value for name, value in values.items() if value is not None}
        if metrics:
            self._each(lambda tracker: tracker.log(run["step"], metrics))

    def finish(self, status: str) -> None:
        self._each(lambda tracker: tracker.finish(status))

    def _each(self, call: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._trackers.items()):
            try:
                call(tracker)
            except Exception as error:
                del self._trackers[name]
                self._site.console.warn(f"the tracker {name} failed, and the run goes on without it: {explain(error)}")
