"""Telling which rows of a file that has grown are those of earlier rounds."""

from collections import Counter
from pathlib import Path

import attrs

from monte_core.api import Refusal, Rows
from monte_core.catalog.containment import inner_keys
from monte_core.catalog.sealed import still_sealed
from monte_core.catalog.seen import Seen, Use
from monte_core.context import Context
from monte_core.tables.prompts import prompt_key
from monte_core.tables.rows import read_rows
from monte_core.tables.split import OldRows

_MOST_WRAPPINGS = 10
"""An old prompt that stands inside more prompts than this is an instruction that they share."""


@attrs.frozen
class Grown:
    old: OldRows
    revealed: set[str]
    """The keys of prompts that go to training, though a claim on them has yet to be made."""
    warnings: list[str]


def match_rows(context: Context, path: Path, rows: Rows, seen: Seen, *, reveal: bool) -> Grown:
    """Find a file's old rows. Without `reveal`, refuse to train on what an earlier round could still claim on."""
    matches = _matches(path, rows, seen)
    found = {key for _, key in matches}
    examined = {key for key, use in seen.uses.items() if use == Use.EXAM}
    revealed: set[str] = set()
    warnings = []
    for sealed in still_sealed(context, needs_vault=True):
        if shared := found.intersection(examined, sealed.keys):
            what = f"{len(shared):,} of the prompts that {sealed}"
            if not reveal:
                fix = "claim first; or add --reveal-sealed, and any later claim on them counts a visible use"
                raise Refusal("E_REFUSAL", f"the training rows would show {what}", fix)
            revealed |= shared
            warnings.append(f"the training rows show {what}; a claim on them now counts a visible use")
    if 2 * (kept := len(found & examined)) < len(examined):
        warnings.append(
            f"{path} has only {kept:,} of the {len(examined):,} prompts of earlier exams; if old rows were reworded, "
            "or other columns now make the prompt, they have been taken for new ones"
        )
    # What is revealed stays out of dev, so that it is counted as one use.
    trained = {row for row, key in matches if seen.uses[key] >= Use.TRAINING or key in revealed}
    return Grown(OldRows(seen={row for row, _ in matches}, trained=trained), revealed, warnings)


def _matches(path: Path, rows: Rows, seen: Seen) -> list[tuple[int, str]]:
    """Pair each old row, counted from 0, with the key of the prompt that it repeats or now wraps in other text."""
    keys = [prompt_key(row.values["messages"]) for row in read_rows(path, rows)]
    matches = [(row, key) for row, key in enumerate(keys) if key in seen.uses]
    if missing := seen.uses.keys() - keys:
        unmatched = ((at, row) for at, row in enumerate(read_rows(path, rows)) if keys[at] not in seen.uses)
        wrapped = [(at, key) for at, row in unmatched for key in inner_keys(row.values["messages"]) & missing]
        wrappings = Counter(key for _, key in {(keys[at], key) for at, key in wrapped})
        matches += [(at, key) for at, key in wrapped if wrappings[key] <= _MOST_WRAPPINGS]
    return matches
