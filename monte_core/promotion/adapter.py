"""Getting the one LoRA adapter that turns the base model into a checkpoint."""

from pathlib import Path

from monte_core.api import CanAdapt, Refusal
from monte_core.catalog.adapters import name_base
from monte_core.evidence.history import IMPORTED_ADAPTER, Checkpoint
from monte_core.evidence.records import Experiment
from monte_core.hosting.host import RunHost
from monte_core.ledger.files import copy_files, names_in
from monte_core.vault.weights import ensure_checkpoint


def adapter_of(experiment: Experiment, checkpoint: Checkpoint, host: RunHost) -> dict[str, Path]:
    """Return the adapter's files by their paths in a promoted folder, or refuse with why there is none."""
    plan, context, into = checkpoint.plan, host.context, host.scratch()

    def has_none(why: str) -> Refusal:
        return Refusal("E_REFUSAL", f"{checkpoint.name} has no adapter: {why}", "drop --adapter")

    if plan.imported:
        if not plan.imported.adapter:
            raise has_none("it was imported as a whole model")
        kept = ensure_checkpoint(context.vault, experiment, checkpoint, state=True) / IMPORTED_ADAPTER
        copy_files({name: kept / name for name in names_in(kept) if name.startswith("adapter_")}, into)
    elif plan.settings.get("lora_rank") == 0:
        raise has_none("all its weights were trained (lora_rank=0)")
    elif plan.reference:
        raise has_none(f"its last stage began from {plan.reference}, so what it learnt does not fit the base model")
    elif isinstance(trainer := context.registry.trainer(plan.trainer), CanAdapt):
        folder = ensure_checkpoint(context.vault, experiment, checkpoint, state=True)
        trainer.export_adapter(folder, plan.settings, into, host)
    else:
        raise has_none(f"the trainer {plan.trainer} leaves only a whole model")
    name_base(into, experiment.model)
    return {f"adapter/{name}": into / name for name in names_in(into)}
