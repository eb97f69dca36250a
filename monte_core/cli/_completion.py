"""What the shell offers for an argument."""

from monte_core.ledger.files import names_in
from monte_core.registry.settings import data_root


def experiment_names(incomplete: str) -> list[str]:
    return [name for name in names_in(data_root() / "experiments") if name.startswith(incomplete)]
