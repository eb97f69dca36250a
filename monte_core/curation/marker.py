"""An environment's grader, borrowed for training rows. The environment's own tasks are never used."""

import attrs

from monte_core.api import BadReference, CanFit, Environment, Refusal
from monte_core.catalog import sources
from monte_core.catalog.fitting import what_it_compares
from monte_core.catalog.inventory import require_regradable
from monte_core.hosting.graders import pinned_grader
from monte_core.hosting.host import RunHost
from monte_core.ledger.manifests import Manifest
from monte_core.tables.references import Compares


@attrs.frozen
class Marker:
    env: Environment
    fingerprint: str
    compares: Compares
    fitting: CanFit | None

    @classmethod
    def named(cls, name: str, host: RunHost) -> "Marker":
        ref = sources.resolve(host.context, name, ["environments"])
        return cls.of(sources.intact(host.context, ref, "E_REFUSAL"), host)

    @classmethod
    def of(cls, manifest: Manifest, host: RunHost) -> "Marker":
        context = host.context
        require_regradable(context, manifest, host)
        env = manifest.environment(context.root)
        if env.format != context.registry.for_purpose("format", "files"):
            cause = f"{env.name} is a {env.format} environment, whose grader takes only its own tasks"
            raise Refusal("E_REFUSAL", cause, "name an environment that was added from a file")
        grader = pinned_grader(context, env.grader)
        compares = what_it_compares(context, env.grader.name, env.grader.info)
        return cls(env, manifest.fingerprint, compares, grader if isinstance(grader, CanFit) else None)

    @property
    def title(self) -> str:
        return f"the grader {self.env.grader.name} of {self.env.name}"

    def is_right(self, reward: float) -> bool:
        """Say whether a reward is the grader's highest, or above 0 where it declares no range."""
        declared = self.env.grader.info.range
        return reward >= declared[1] if declared else reward > 0

    def fault_in(self, references: list[str]) -> BadReference | None:
        """Return why the grader could never grade against one of these references, if it could not."""
        try:
            if self.fitting and references:
                self.fitting.fit(sorted(references))
        except BadReference as bad:
            return bad
        return None
