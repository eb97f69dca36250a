"""Sources whose graders differ only in revision go together, at the revision of the deciding visible exam."""

import shlex

import attrs

from monte_core.api import BadReference, CanFit, GraderPin, Refusal
from monte_core.api._grading import accepted_answers
from monte_core.api._options import as_flags
from monte_core.catalog import sources
from monte_core.context import Context
from monte_core.hosting.graders import differ_in_revision, pinned_grader
from monte_core.ledger.manifests import Manifest


def at_revision_of(context: Context, manifest: Manifest, deciding: GraderPin) -> Manifest:
    """Return the source as it is graded beside the deciding exam. Its fingerprint stays its own."""
    if not manifest.grader or not differ_in_revision(context, manifest.grader, deciding):
        return manifest
    if isinstance(grader := pinned_grader(context, deciding), CanFit):
        tasks = sources.frozen_tasks(context, sources.require_intact(context, manifest, "E_PREFLIGHT"))
        try:
            grader.fit(sorted({answer for task in tasks for answer in accepted_answers(task)}))
        except BadReference as bad:
            # The reference is not quoted, since the exam may be sealed.
            cause = f"{manifest.ref} has a reference that the deciding exam's {revision_name(deciding)} cannot take"
            raise Refusal("E_REFUSAL", cause, "add both with the same revision of the grader") from bad
    return attrs.evolve(manifest, grader=deciding)


def revision_name(pin: GraderPin) -> str:
    return f"{pin.name}@{pin.info.revision}"


def adding_again(context: Context, manifest: Manifest, pin: GraderPin) -> str:
    """Return the command that freezes an environment's tasks again, under another pin."""
    words = ["monte", "env", "add", f"--{manifest.kind}", str(sources.stored_rows(context, manifest))]
    words += ["--as", manifest.name, "--grader", revision_name(pin)]
    return shlex.join([*words, *as_flags("--grader-set", pin.options)])
