"""Telling whether a row holds an exam's prompt, without telling which exam's."""

from monte_core.api import Json, Refusal
from monte_core.catalog import sources
from monte_core.catalog.containment import Prompts
from monte_core.catalog.inventory import all_experiments, local_experiments
from monte_core.context import Context
from monte_core.evidence.records import Usage
from monte_core.ledger.encoding import read_record
from monte_core.ledger.manifests import local_refs
from monte_core.tables.prompts import prompt_key, text_key, user_texts
from monte_core.vault import claims


class ExamPrompts:
    """The prompts of every exam on this data root, and the keys of those that the Vault's experiments use.

    Visible and sealed ones are kept together, so that no answer says which a prompt is.
    """

    def __init__(self, context: Context, *, needs_vault: bool) -> None:
        refs = (ref for ref in local_refs(context.root) if ref.shelf == "environments")
        manifests = (sources.installed(context, ref, "E_REFUSAL") for ref in refs)
        exams = [sources.require_intact(context, one, "E_REFUSAL") for one in manifests if one.kind == "eval"]
        prompts = [task.messages for exam in exams for task in sources.frozen_tasks(context, exam)]
        self._keys = set(map(prompt_key, prompts)) | _keys_in_use(context, needs_vault=needs_vault)
        self._whole = Prompts(("an exam", messages) for messages in prompts)

    def are_in(self, row: Json) -> bool:
        """Say whether a row asks one of them, or holds one inside other text."""
        return not self._keys.isdisjoint(map(text_key, user_texts(row["messages"]))) or bool(self._whole.exams_in(row))


def _keys_in_use(context: Context, *, needs_vault: bool) -> set[str]:
    try:
        claims.exchange(context.vault)
        experiments = all_experiments(context)
    except Refusal as refusal:
        if needs_vault or refusal.code != "E_STORAGE":
            raise
        context.console.warn(f"only this machine's exams are known, without the Vault: {refusal.cause}")
        experiments = local_experiments(context)
    files = (context.ledger.usage_file(one.id) for one in experiments)
    usages = (read_record(file, Usage) for file in files if file.exists())
    return {key for usage in usages for key in f"{usage.sealed} {usage.visible}".split()}
