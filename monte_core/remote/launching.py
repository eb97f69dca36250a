"""`--remote`: plan on the box, approve here, then launch there with the approved hash and follow the job."""

import contextlib
import os
import shlex
from pathlib import Path

import attrs

from monte_core.api import EvalRequest, Json, LaunchRequest, Refusal, TrainRequest
from monte_core.boxes.records import Box, read_box
from monte_core.catalog import sources
from monte_core.catalog.measurement import record_usage
from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import Files
from monte_core.launch.pipeline import approve
from monte_core.launch.pushing import is_here, push_weights
from monte_core.launch.tracking import tracker_names
from monte_core.ledger.encoding import as_json, new_id
from monte_core.ledger.locks import hold
from monte_core.ledger.manifests import Ref
from monte_core.registry.settings import refuse_credentials
from monte_core.remote.checkout import Checkout
from monte_core.remote.collection import carry_in, catch_up, collect, settle_tickets
from monte_core.remote.events import Replay, unwrap
from monte_core.remote.link import Link, attempts, connected, is_carried, talking, tracker_variables
from monte_core.remote.objects import inputs
from monte_core.remote.preparation import prepare
from monte_core.results.open_experiment import OpenExperiment, require_here
from monte_core.training.recipes import ALGORITHMS
from monte_core.vault.sources import stored_manifest
from monte_core.vault.sync import sync_experiment


def launch_remote(
    context: Context, box: Box, checkout: Checkout, request: LaunchRequest, *, dry: bool, yes: bool
) -> Json:
    refuse_credentials(request)
    name, trackers = request.experiment, tracker_names(context, request.track)
    require_here(context, name)
    record_usage(context, context.ledger.experiment(name))
    sync_experiment(context.vault, name)
    refs = [sources.resolve(context, request.source)] if isinstance(request, TrainRequest) else []
    variables = ["HF_TOKEN", *tracker_variables(trackers), *_key_variables(context, context.ledger.history(name), refs)]
    order = _order(checkout, request)
    with contextlib.ExitStack() as session:
        connection = session.enter_context(connected(context, box, "E_REMOTE"))
        installed = prepare(context, box, connection, also=trackers)
        link = session.enter_context(talking(context, box, connection, installed, variables))
        report = collect(link, everything=False)
        if not link.call("has_checkout", commit=checkout.commit):
            with (link.spool / "checkout").open("wb") as archive:
                checkout.pack(archive)
            link.call("put_checkout", [link.spool / "checkout"], commit=checkout.commit)
        _supply(link, name, refs, {})
        planned = link.call("plan", order=order)
        _describe(context, box, checkout, report)
        preview = approve(context, request, planned["plan"], planned["warnings"], dry=dry, yes=yes)
        if dry:
            return dict(preview)
        order["request"]["expect_hash"] = preview["config_hash"]
        job = _Job(context, box, name, order, refs, dict(preview["plan"]))
        try:
            for attempt in attempts(context, box, variables, link):
                with attempt as link:
                    outcome = job.follow(link)
        except KeyboardInterrupt:
            if job.submitted:
                context.console.warn(
                    f"the job goes on without this terminal (monte status {name}; monte stop {job.run})"
                )
            raise
        except Refusal as refusal:
            if not job.submitted:
                raise
            if (box := read_box(box.home)).state == "ended":
                catch_up(context, box, everything=True)
            cause = f"{refusal.cause}; the job was submitted, and does not depend on this terminal"
            raise Refusal(refusal.code, cause, f"monte status {name}") from refusal
    return dict(unwrap(outcome))


class _Job:
    def __init__(self, context: Context, box: Box, experiment: str, order: Json, refs: list[Ref], plan: Json) -> None:
        self._context, self._box, self._experiment, self._order, self._refs = context, box, experiment, order, refs
        self._name, self._offset, self._acknowledged = new_id(), 0, False
        self._plan, self._replay = plan, Replay(context.console)
        self.submitted = False
        self.run = f"{experiment}/RUN"

    def follow(self, link: Link) -> Json:
        if not self._acknowledged:
            self._submit(link)
        with contextlib.closing(self._replay):
            while True:
                news = link.call("progress", name=self._name, offset=self._offset)
                settle_tickets(link, news["tickets"])
                # Whoever is told of a run can then find it in this data root.
                if news["outcome"] or any(event.keys() & {"started", "finished"} for event in news["events"]):
                    collect(link, everything=True)
                self._offset = news["offset"]
                for event in news["events"]:
                    if "started" in event:
                        self.run = f"{self._experiment}/{event['started']['id']}"
                    self._replay(event)
                if news["outcome"]:
                    return dict(news["outcome"])

    def _submit(self, link: Link) -> None:
        _supply(link, self._experiment, self._refs, self._plan)
        marker = self._box.home / "pending" / self._name
        with hold(marker):
            marker.write_text(self._experiment)
            self.submitted = True
            link.call("submit", name=self._name, order=self._order)
        self._acknowledged = True


def _supply(link: Link, name: str, refs: list[Ref], plan: Json) -> None:
    """Put what the plan reads where the box can get it."""
    context = link.context
    sync_experiment(context.vault, name)
    opened, needed = OpenExperiment(context, name), _checkpoints(plan.get("train", plan))
    history = opened.history
    checkpoints = [history.checkpoints[one] for one in needed if one in history.checkpoints]
    push_weights(opened, [checkpoint for checkpoint in checkpoints if is_here(context, checkpoint)])
    if is_carried(context):
        files: list[Files] = [one.files if needed[one.name] else one.servable for one in checkpoints]
        carry_in(link, inputs(context, history, refs, files))


def _checkpoints(plan: Json) -> dict[str, bool]:
    """Those that a plan reads, and for each whether it needs the optimizer's state too."""
    named = {plan.get("checkpoint"): False, plan.get("reference"): False, plan.get("parent"): bool(plan.get("resume"))}
    return {name: state for name, state in named.items() if name}


def _order(checkout: Checkout, request: LaunchRequest) -> Json:
    """The box pushes every run as it finishes, and only warns when it cannot."""
    request = attrs.evolve(request, remote=False, box=None, push=False, expect_hash=None)
    if isinstance(request, EvalRequest) and request.model and Path(request.model).expanduser().is_dir():
        request = attrs.evolve(request, model=str(Path(request.model).expanduser().resolve()))
    if isinstance(request, TrainRequest) and request.recipe not in ALGORITHMS:
        request = attrs.evolve(request, recipe=_within(checkout, request.recipe))
    return {
        "kind": type(request).__name__,
        "request": as_json(request),
        "commit": checkout.commit,
        "inner": checkout.inner,
    }


def _within(checkout: Checkout, name: str) -> str:
    path, top = Path(name).expanduser().resolve(), checkout.top.resolve()
    if not path.is_file():
        return name
    if not path.is_relative_to(top) or path.relative_to(top).as_posix() not in checkout.files():
        fix = f"put it in the checkout, then git add {shlex.quote(path.name)}, commit and push"
        raise Refusal("E_REMOTE", f"the recipe {name} is not in the commit that goes to the box", fix)
    return os.path.join(os.curdir, os.path.relpath(path, top / checkout.inner))  # noqa: PTH118


def _key_variables(context: Context, history: History, refs: list[Ref]) -> list[str]:
    """The variables that the experiment's own judges and hosted rivals name."""
    graders = [exam.grader for exam in history.experiment.exams]
    graders += filter(None, (stored_manifest(context.vault, ref).grader for ref in refs))
    names = [rival.key_env for rival in history.experiment.rivals] + [one.options.get("key_env") for one in graders]
    return [name for name in names if name]


def _describe(context: Context, box: Box, checkout: Checkout, report: Json) -> None:
    rental, guard = box.record.rental, report["watchdog"]
    terms = f", at ${rental.price:.2f}/h" if rental else ""
    terms += f", which ends in {guard['seconds_left'] / 3600:.1f} h whatever it is doing" if guard else ""
    context.console.say(f"commit {checkout.commit[:12]} on box {box.name}{terms}")
    if rental and not (guard and guard["armed"]):
        context.console.warn(f"box {box.name} has no working watchdog, and bills until monte box down {box.name}")
    if rental and is_carried(context):
        context.console.warn(
            "the Vault is a folder, so only this machine can fetch the results: if you disconnect, the box waits for "
            "monte sync, and at its lifetime they are lost"
        )
