"""Putting a promoted folder together from its evidence and its files."""

import json
from collections.abc import Mapping
from pathlib import Path

from monte_core import views
from monte_core.api import Asking, CanConvert, Json, Refusal
from monte_core.catalog.seen import PROMPTS
from monte_core.evidence.records import PluginSpec
from monte_core.hosting.converted import Servable
from monte_core.hosting.host import RunHost
from monte_core.ledger.encoding import stored_form
from monte_core.ledger.files import copy_files
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.store import check_paths
from monte_core.promotion.evidence_file import (
    CARD,
    EVIDENCE,
    claim_made_on,
    claim_plan,
    promoted_path,
    verify,
    with_checksum,
)
from monte_core.promotion.model_card import model_card
from monte_core.tables.prompts import SYSTEM_FILE


class Assembly:
    """What a promoted folder will hold. `model` has the source of each of the checkpoint's own files."""

    def __init__(self, evidence: Json, model: Mapping[str, Path], system: str | None, host: RunHost) -> None:
        self._evidence, self._model, self._system, self._host = dict(evidence), model, system, host
        self._others = self._written({SYSTEM_FILE: system} if system else {})
        if system:
            self._evidence["system"] = hash_file(self._others[SYSTEM_FILE]).hash

    def add_converted(self, serving: PluginSpec, cohort: Json, ready: Servable, comparison: Json | None = None) -> None:
        """Add a stack's own file, and what other programs need to run it. Without `comparison` the claim scored it."""
        stack, evidence = self._host.context.registry.serving(serving.name, serving.options), self._evidence
        if not isinstance(stack, CanConvert):
            raise Refusal("E_REFUSAL", f"the serving stack {serving.name} no longer makes a file", "restore its plugin")
        [name] = ready.converted
        asking = Asking(
            system=self._system,
            joins_system=bool((evidence["measurement"].get("chat") or {}).get("joins_system")),
            sampling=claim_plan(evidence)["exams"][0]["sampling"],
        )
        package = stack.package(ready.folder / name, asking, self._host)
        texts = self._written(package.files)
        self._others |= {**texts, name: ready.folder / name}
        evidence["converted"] = stored_form(
            {
                "file": name,
                "files": {path: hash_file(file) for path, file in texts.items()} | ready.converted,
                "serving": serving,
                "cohort": cohort,
                "usage": package.usage,
                "claim_made_on": claim_made_on(evidence),
                "comparison": comparison,
            }
        )

    def add_adapter(self, files: Mapping[str, Path]) -> None:
        self._others |= files
        self._evidence["adapter"] = stored_form({"files": {path: hash_file(file) for path, file in files.items()}})

    def add_prompts(self, file: Path, *, checked: bool) -> None:
        """Add the keys that the next round needs. `checked` says that this one's init had all that it needed."""
        self._others[PROMPTS] = file
        self._evidence["prompts"] = stored_form({"files": {PROMPTS: hash_file(file)}, "checked": checked})

    def write(self, folder: Path) -> views.Verification:
        """Fill an empty folder, and verify it."""
        evidence = self._evidence
        files = {promoted_path(path, evidence): source for path, source in self._model.items()} | self._others
        check_paths(list(files), "the evidence")
        copy_files(files, folder)
        (folder / CARD).write_text(model_card(evidence), encoding="utf-8")
        evidence = with_checksum({**evidence, "card": hash_file(folder / CARD).hash})
        (folder / EVIDENCE).write_text(json.dumps(evidence, indent=1) + "\n", encoding="utf-8")
        return verify(folder)

    def _written(self, texts: Mapping[str, str]) -> dict[str, Path]:
        folder = self._host.scratch()
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        return {name: folder / name for name in texts}
