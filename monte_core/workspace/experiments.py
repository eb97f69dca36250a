"""Making, reading and ending experiments."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from monte_core.api import InitRequest, Json, Refusal
from monte_core.catalog.measurement import cautions, create_experiment
from monte_core.ledger.locks import hold, is_held
from monte_core.runs import evidence_file, promotion
from monte_core.runs.diffing import diff_runs
from monte_core.runs.envelopes.store import open_envelope, refuse_under
from monte_core.runs.histories import history_of, named_run, require_here, try_sync
from monte_core.runs.host import temporary_host
from monte_core.runs.output import Follower
from monte_core.runs.pairing import Pairing
from monte_core.runs.recovery import recover
from monte_core.runs.regrading import regrade_run
from monte_core.runs.views import experiment_view, run_view
from monte_core.vault import experiments
from monte_core.vault.sync import LOG, stored_log
from monte_core.workspace.base import Base
from monte_core.workspace.boxes import box_running, hear_from_boxes


class Experiments(Base):
    """A `run` is named `EXP/RUN`."""

    def init(self, request: InitRequest) -> Json:
        experiment = create_experiment(self._site, request)
        warnings = cautions(experiment)
        reuse = self._site.ledger.sealed_reuse(experiment.id)
        if reuse.other_claims or reuse.visible_uses:
            warnings.append(
                f"its sealed prompts have had {reuse.other_claims} other claims and {reuse.visible_uses} visible uses"
            )
        for warning in warnings:
            self._site.console.warn(warning)
        return {**experiment_view(experiment), "warnings": warnings, "next": f"monte eval {experiment.name}"}

    def list_experiments(self) -> list[Json]:
        return [self.show_experiment(name) for name in self._site.ledger.names()]

    def show_experiment(self, name: str) -> Json:
        require_here(self._site, name)
        return experiment_view(self._site.ledger.experiment(name))

    def delete_experiment(self, name: str, *, yes: bool = False) -> Json:
        site = self._site
        require_here(site, name)
        refuse_under(open_envelope(site, name), "a deletion")
        with hold(site.ledger.lock(name)) as locked:
            if not locked:
                raise Refusal("E_IN_USE", f"{name} has a launch in progress", f"stop it first; see monte status {name}")
            experiment = site.ledger.experiment(name)
            self._confirm(f"delete {name} with its runs and checkpoints, here and in the Vault?", yes=yes)
            # An experiment too damaged to read must still be deletable.
            with contextlib.suppress(Refusal):
                recover(site, site.ledger.history(name))
            experiments.delete(site.vault, experiment)
        return {"deleted": name}

    def show(self, run: str) -> Json:
        hear_from_boxes(self._site, run.partition("/")[0])
        history, found = named_run(self._site, run)
        return run_view(Pairing(self._site, history).standing, found)

    def logs(self, run: str, *, follow: bool = False) -> Iterator[str]:
        hear_from_boxes(self._site, run.partition("/")[0])
        history, found = named_run(self._site, run)
        if box := box_running(self._site, found):
            from monte_core.remote import watching

            yield from watching.log(self._site, box, found, follow=follow)
            return
        folder = self._site.ledger.run_folder(found)
        if found.started.machine != self._site.ledger.machine and not (folder / LOG).exists():
            if (log := stored_log(self._site.vault, history.experiment, found)) is None:
                raise Refusal("E_NOT_FOUND", f"the log of {found.name} is still on another machine", "read it there")
            yield log.decode(errors="replace")
            return
        follower = Follower(folder / LOG)
        while follow and is_held(folder / "lock"):
            if lines := follower.lines():
                yield lines.decode(errors="replace")
            time.sleep(0.1)
        yield follower.lines(last=True).decode(errors="replace")

    def diff(self, before: str | None, after: str, *, rival: str | None = None) -> Json:
        """Without `before`, the baseline."""
        history, second = named_run(self._site, after)
        first = named_run(self._site, before)[1] if before else None
        if first and first.plan.experiment != second.plan.experiment:
            raise Refusal("E_REFUSAL", "the two runs belong to different experiments", "name two of one experiment")
        return diff_runs(self._site, history, first, second, rival)

    def regrade(self, run: str) -> Json:
        with temporary_host(self._site) as host:
            return regrade_run(self._site, *named_run(self._site, run), host)

    def promote(self, experiment: str, *, confirm: str, dest: str) -> Json:
        refuse_under(open_envelope(self._site, experiment), "a promotion")
        promotion.require_reachable(self._site, dest)
        hear_from_boxes(self._site, experiment, weights=True)
        require_here(self._site, experiment)
        if refusal := try_sync(self._site, experiment):
            self._site.console.warn(f"going on without the Vault: {refusal.cause}")
        return promotion.promote(self._site, history_of(self._site, experiment), confirm, dest)

    def verify(self, folder: str) -> Json:
        return evidence_file.verify(Path(folder).expanduser())
