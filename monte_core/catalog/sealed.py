"""The prompts that experiments, here or in the Vault, have sealed and not yet claimed on."""

from collections.abc import Collection
from typing import NamedTuple

from monte_core.api import Refusal
from monte_core.catalog.in_use import history_here
from monte_core.catalog.inventory import all_experiments, local_experiments
from monte_core.context import Context
from monte_core.evidence.records import Experiment, Usage
from monte_core.ledger.encoding import new_id, read_record
from monte_core.vault import claims


class Sealed(NamedTuple):
    experiment: Experiment
    keys: Collection[str]

    def __str__(self) -> str:
        exams = " and ".join(exam.name for exam in self.experiment.with_role("sealed"))
        return f"{self.experiment.name} has sealed in {exams} and not yet claimed on"

    def refusal(self, cause: str, otherwise: str) -> Refusal:
        return Refusal("E_REFUSAL", f"{cause} that {self}", f"{otherwise} until that claim is made")


def known_usage(context: Context, *, needs_vault: bool) -> list[tuple[Experiment, Usage]]:
    """List each experiment, here or in the Vault, with the keys of its exams' prompts."""
    try:
        claims.exchange(context.vault)
        experiments = all_experiments(context)
    except Refusal as refusal:
        if needs_vault or refusal.code != "E_STORAGE":
            raise
        context.console.warn(f"only this machine's sealed exams are known, without the Vault: {refusal.cause}")
        experiments = local_experiments(context)
    return [
        (one, read_record(file, Usage))
        for one in {one.id: one for one in experiments}.values()
        if (file := context.ledger.usage_file(one.id)).exists()
    ]


def still_sealed(context: Context, *, needs_vault: bool = False) -> list[Sealed]:
    known = known_usage(context, needs_vault=needs_vault)
    return [Sealed(one, set(usage.sealed.split())) for one, usage in known if not _has_claimed(context, one)]


def _has_claimed(context: Context, experiment: Experiment) -> bool:
    """Say whether the claim has finished. Without the experiment's records, its ticket must do."""
    if not context.ledger.tickets(experiment.id):
        return False
    history = history_here(context, experiment)
    return history is None or history.claim is not None


def record_visible_use(context: Context, keys: Collection[str]) -> None:
    """Note that answers to the prompts with these keys were seen, for any experiment that seals them later."""
    claims.write_usage(context.vault, Usage(experiment_id=new_id(), sealed="", visible=" ".join(sorted(keys))))
    try:
        claims.exchange(context.vault)
    except Refusal as refusal:
        context.console.warn(f"this use of the exam is not yet in the Vault: {refusal.cause} (monte sync)")
