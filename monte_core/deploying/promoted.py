"""A promoted folder, as something to serve and to ask as its exam did."""

from pathlib import Path

import attrs

from monte_core.api import Choice, Json, NotInstalled, Refusal
from monte_core.context import Context
from monte_core.deploying.sides import Side, Stack, chosen_stack
from monte_core.evidence.chat_rules import ChatRules
from monte_core.evidence.records import Experiment, File, Files, PluginSpec, hash_files
from monte_core.hosting.converted import Servable, servable
from monte_core.hosting.host import RunHost
from monte_core.ledger.encoding import from_json
from monte_core.promotion.evidence_file import EVIDENCE, claim_plan, claimed_file, promoted_path, read_verified
from monte_core.tables.prompts import SYSTEM_FILE


def is_promoted(folder: Path) -> bool:
    return (folder / EVIDENCE).is_file()


@attrs.frozen
class Promoted:
    folder: Path
    evidence: Json

    @classmethod
    def open(cls, folder: Path) -> "Promoted":
        """Read a folder, once it verifies."""
        if folder.is_dir() and not is_promoted(folder):
            raise Refusal("E_REFUSAL", f"{folder} has no {EVIDENCE}", "name a folder that monte promote wrote")
        return cls(folder.resolve(), read_verified(folder)[0])

    @property
    def claim(self) -> Json:
        return claim_plan(self.evidence)

    @property
    def exam(self) -> str:
        return str(self.claim["exams"][0]["name"])

    @property
    def sampling(self) -> Json:
        return dict(self.claim["exams"][0]["sampling"])

    @property
    def system(self) -> str | None:
        return (self.folder / SYSTEM_FILE).read_bytes().decode() if "system" in self.evidence else None

    @property
    def rules(self) -> ChatRules | None:
        stored = self.evidence["measurement"].get("chat")
        return from_json(stored, ChatRules) if stored else None

    @property
    def claimed_file(self) -> Files:
        return from_json(claimed_file(self.evidence), Files)

    @property
    def model_files(self) -> dict[str, Path]:
        return {path: self.folder / promoted_path(path, self.evidence) for path in self.evidence["files"]}

    def stack(self, choice: Choice, host: RunHost, *, as_claimed: bool = False) -> Stack:
        """Choose the stack: the user's, or else that of the folder's converted file or of its claim."""
        context, converted = host.context, None if as_claimed else self.evidence.get("converted")
        usual = from_json((converted or self.claim)["serving"], PluginSpec)
        if not choice.name or (choice.name == usual.name and not choice.options):
            quantises = usual.name in context.registry.with_purpose("serving", "quantises")
            try:
                if quantises or usual == self._serving_on_record(context):
                    return Stack.of(PluginSpec(name=usual.name, options={**usual.options, **choice.options}), host)
            except NotInstalled:
                # Other stacks serve the same weights, but none would serve this file.
                if quantises or choice.name:
                    raise
        stack = chosen_stack(choice, host)
        if not choice.name and (name := stack.spec.name) != usual.name:
            host.warn(f"{self.folder.name} was scored on the serving stack {usual.name}, and is served by {name} here")
        return stack

    def _serving_on_record(self, context: Context) -> PluginSpec | None:
        """Return the claim's stack as this data root has it. Options may run a program, so no folder is trusted."""
        tickets = context.ledger.tickets(self.evidence["measurement"]["id"]) if self.experiment_here(context) else ()
        return tickets[-1].serving if tickets else None

    def experiment_here(self, context: Context) -> Experiment | None:
        name, ledger = self.evidence["experiment"], context.ledger
        own = ledger.experiment(name) if ledger.has(name) else None
        return own if own and own.id == self.evidence["measurement"]["id"] else None

    def servable(self, stack: Stack, host: RunHost) -> Servable:
        """Serve the very file that is shipped where the stack would make one of that name, and else the weights."""
        if (converted := self.evidence.get("converted")) and stack.file == (name := converted["file"]):
            return Servable(self.folder, {name: File(**converted["files"][name])})
        return servable(stack.plugin, self.folder, hash_files(from_json(self.evidence["files"], Files)), host)

    def side(self, name: str, stack: Stack, host: RunHost) -> Side:
        return Side.served(name, stack, lambda: self.servable(stack, host), self.rules, host)
