"""Boxes, and the way to them from other commands. SSH is imported only once a box must be reached."""

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from monte_core.api import Code, Json, LaunchRequest, Refusal
from monte_core.catalog.site import Site
from monte_core.evidence.history import Run
from monte_core.remote.boxes import Box, choose_box, known_boxes, open_boxes
from monte_core.workspace.base import Base


class Boxes(Base):
    def box_types(self, provider: str | None = None) -> list[Json]:
        from monte_core.remote.cloud import cloud_named

        offers = cloud_named(self._site, provider or self._site.registry.default("box"), {}).offers()
        offers.sort(key=lambda offer: (not offer.regions, offer.price))
        return [{**attrs.asdict(offer), "regions": list(offer.regions)} for offer in offers]

    def box_up(self, name: str | None = None, *, yes: bool = False, **flags: Any) -> Json:
        """`flags`: `provider`, `options`, `type`, `region`, `idle_minutes`, `max_hours`, and those of `box_add`."""
        _require_ssh("E_BOX")
        from monte_core.remote import fleet

        return fleet.up(self._site, fleet.Wish(name=name, **flags), yes=yes)

    def box_add(self, options: Mapping[str, str], name: str | None = None, **flags: Any) -> Json:
        """`options` hold `host`. `flags`: `provider`, `folder`, `python`, `stacks`, `pass_env`."""
        _require_ssh("E_BOX")
        from monte_core.remote import fleet

        return fleet.add(self._site, fleet.Wish(name=name, options=dict(options), **flags))

    def box_status(self, name: str | None = None, *, ended: bool = False) -> list[Json]:
        if name is None and not known_boxes(self._site):
            return []
        _require_ssh("E_BOX")
        from monte_core.remote import fleet

        return fleet.status(self._site, name, ended=ended)

    def box_down(self, name: str | None = None, *, force: bool = False) -> Json:
        _require_ssh("E_BOX")
        from monte_core.remote import fleet

        return fleet.down(self._site, name, force=force)

    def box_ssh(self, words: Sequence[str] = ()) -> list[str]:
        """The command line that opens a shell on a box, or runs `words` there. The first word may name the box."""
        _require_ssh("E_BOX")
        from monte_core.remote import fleet

        if words and any(words[0] in (box.name, box.record.tag) for box in known_boxes(self._site)):
            return fleet.ssh_command(self._site, words[0], words[1:])
        return fleet.ssh_command(self._site, None, words)


def launch_on_box(site: Site, request: LaunchRequest, *, dry: bool, yes: bool) -> Json | None:
    """None for a dry run without a box, which is then planned here."""
    from monte_core.remote.checkout import pushed_checkout

    checkout = pushed_checkout(Path.cwd())
    if dry and request.box is None and not open_boxes(site):
        site.console.warn("there is no box, so this plan is made here; a box may observe another cohort")
        return None
    box = choose_box(site, request.box, "E_REMOTE")
    _require_ssh("E_REMOTE")
    from monte_core.remote.launching import launch_remote

    hear_from_boxes(site, request.experiment, but=box)
    return launch_remote(site, box, checkout, request, dry=dry, yes=yes)


def hear_from_boxes(site: Site, experiment: str | None, *, weights: bool = False, but: Box | None = None) -> None:
    """Collect what boxes still hold of an experiment. Without `weights`, large ones are left for later."""
    for box in known_boxes(site):
        if box != but and any(experiment in (None, name) for name in box.pending().values()):
            try:
                _require_ssh("E_REMOTE")
            except Refusal as refusal:
                site.console.warn(f"no news from box {box.name}: {refusal.cause} ({refusal.fix})")
                continue
            from monte_core.remote.collection import catch_up

            catch_up(site, box, everything=weights)


def box_running(site: Site, run: Run) -> Box | None:
    """The box to ask about a run, unless it is over and the Vault has its log."""
    if run.status not in ("running", "abandoned") or run.started.box is None:
        return None
    for box in known_boxes(site):
        if (installed := box.installed) and installed.machine == run.started.machine:
            if box.state != "ended":
                _require_ssh("E_REMOTE")
                return box
            if run.status == "running":
                cause = f"{run.name} was lost with box {box.name}, which has ended"
                raise Refusal("E_NOT_RUNNING", cause, "launch it again")
    return None


def warn_of_lost_runs(site: Site, runs: list[Json]) -> None:
    """Only a run's own machine writes its outcome, so these read as running for ever."""
    for run in (run for run in runs if run["status"] == "running" and run["box"]):
        named = [box for box in known_boxes(site) if box.name == run["box"] and box.record.launched <= run["started"]]
        if named and named[-1].state == "ended":
            site.console.warn(f"{run['experiment']}/{run['id']} will never finish, since box {run['box']} has ended")


def _require_ssh(code: Code) -> None:
    if not importlib.util.find_spec("paramiko"):
        raise Refusal(code, "boxes need paramiko", "pip install 'monte[box]'")
