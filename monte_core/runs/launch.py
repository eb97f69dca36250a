"""The path that every launch takes: lock, sync, plan, preflight, approve, then execute."""

import contextlib
from collections.abc import Iterable, Iterator

import attrs

from monte_core.api import EvalRequest, Json, LaunchRequest, Refusal, TrainRequest
from monte_core.catalog.measurement import record_usage
from monte_core.catalog.site import Site
from monte_core.evidence.envelopes import never_covered
from monte_core.evidence.gates import require_unclaimed
from monte_core.evidence.history import History
from monte_core.evidence.records import hash_json
from monte_core.ledger.locks import hold, is_held
from monte_core.ledger.records import stored_form
from monte_core.registry.settings import refuse_credentials
from monte_core.runs.eval_plan import EvalLaunch, is_claim, plan_eval
from monte_core.runs.execution import execute
from monte_core.runs.histories import require_here, try_sync
from monte_core.runs.host import RunHost, temporary_host
from monte_core.runs.preflight import preflight, require_lock
from monte_core.runs.recovery import recover
from monte_core.runs.tracking import tracker_names
from monte_core.runs.train_plan import TrainLaunch, plan_train


@attrs.define(kw_only=True)
class Launching:
    """One command's hold on an experiment, for one run or for a loop's many."""

    site: Site
    name: str
    host: RunHost
    locked: bool
    dry: bool
    vault_is_down: bool = False

    def history(self, request: LaunchRequest) -> History:
        """Synced and, for a real launch, with what dead runs left cleared away."""
        site = self.site
        history = site.ledger.history(self.name)
        claiming = isinstance(request, EvalRequest) and is_claim(history, request)
        if claiming:
            require_unclaimed(history)
        if self.locked and not self.dry:
            recover(site, history)
        record_usage(site, history.experiment)
        if refusal := try_sync(site, self.name):
            if claiming:
                raise Refusal("E_STORAGE", f"a claim needs the Vault: {refusal.cause}", refusal.fix)
            site.console.warn(f"going on without the Vault: {refusal.cause} ({refusal.fix})")
        self.vault_is_down = refusal is not None
        return site.ledger.history(self.name)

    def prepare(
        self, request: LaunchRequest, history: History, *, needs_baseline: bool = True
    ) -> EvalLaunch | TrainLaunch:
        refuse_credentials(request)
        tracker_names(self.site, request.track)
        launch: EvalLaunch | TrainLaunch
        if isinstance(request, EvalRequest):
            launch = plan_eval(self.site, history, request, self.host)
            if request.reservation and any(exam.role == "sealed" for exam in launch.plan.exams):
                raise never_covered(self.name, "a sealed exam, and so no baseline")
        elif isinstance(request, TrainRequest):
            launch = plan_train(self.site, history, request, self.host, needs_baseline=needs_baseline)
        else:
            raise TypeError("expected an EvalRequest, a TrainRequest or a LoopRequest")
        refuse_credentials(launch.plan)
        require_lock(history, self.locked)
        preflight(self.site, launch, self.host, dry=self.dry)
        return launch

    def approve(self, request: LaunchRequest, plan: object, warnings: tuple[str, ...], *, yes: bool) -> Json:
        return approve(self.site, request, plan, warnings, dry=self.dry, yes=yes)

    def execute(self, request: LaunchRequest, launch: EvalLaunch | TrainLaunch) -> Json:
        return execute(self.site, launch, request, announce=not self.vault_is_down)


def approve(site: Site, request: LaunchRequest, plan: object, warnings: Iterable[str], *, dry: bool, yes: bool) -> Json:
    """Show the plan and, unless this is a dry run, ask. Returns what `--dry-run` prints."""
    stored = stored_form(plan)
    preview = {"plan": stored, "config_hash": hash_json(stored), "warnings": list(warnings)}
    site.console.show_plan(preview)
    if request.expect_hash not in (None, preview["config_hash"], preview["config_hash"].removeprefix("sha256:")):
        cause = f"the plan's hash is {preview['config_hash']}, not the expected {request.expect_hash}"
        raise Refusal("E_CONFIRM", cause, "read the plan again with --dry-run")
    if not dry and not yes:
        site.console.confirm("launch?")
    return preview


@contextlib.contextmanager
def launching(site: Site, name: str, *, dry: bool) -> Iterator[Launching]:
    """The lock is taken before planning, so the plan that is approved cannot go stale."""
    require_here(site, name)
    lock = site.ledger.lock(name)
    with contextlib.nullcontext(not is_held(lock)) if dry else hold(lock) as locked, temporary_host(site) as host:
        yield Launching(site=site, name=name, host=host, locked=locked, dry=dry)


def launch_run(site: Site, request: LaunchRequest, *, dry: bool, yes: bool) -> Json:
    """The run, or with `dry` its plan."""
    with launching(site, request.experiment, dry=dry) as command:
        launch = command.prepare(request, command.history(request))
        preview = command.approve(request, launch.plan, launch.warnings, yes=yes)
        return preview if dry else command.execute(request, launch)
