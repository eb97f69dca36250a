"""The rows of a chunk: its sources, each checked against the exams and against what its parent trained on."""

from collections.abc import Sequence
from pathlib import Path

import attrs

from monte_core.api import Algorithm, Host, Refusal, SourceInfo, TrainRequest
from monte_core.catalog import sources
from monte_core.catalog.overlap import Overlap
from monte_core.catalog.revisions import at_revision_of
from monte_core.evidence import gates
from monte_core.evidence.records import JOINER, Experiment, TrainedSource, TrainPlan, hash_json
from monte_core.hosting.grading import describe
from monte_core.ledger.manifests import Manifest, Ref, grader_identity
from monte_core.results.open_experiment import OpenExperiment
from monte_core.training import mixing
from monte_core.training.overlap import describe_overlap, overlap_warnings, rows_to_drop, source_overlap
from monte_core.training.recipes import ALGORITHMS
from monte_core.training.shaping import training_rows


@attrs.frozen(kw_only=True)
class ChunkRows:
    opened: OpenExperiment
    manifests: Sequence[Manifest]
    dropped: Sequence[set[int]]
    parts: tuple[TrainedSource, ...]
    info: SourceInfo
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        return JOINER.join(part.name for part in self.parts)

    @property
    def fingerprint(self) -> str:
        if len(self.parts) == 1:
            return self.parts[0].fingerprint
        return hash_json([[part.fingerprint, part.used] for part in self.parts]).removeprefix("sha256:")[:16]

    def write(self, seed: int, host: Host) -> Path:
        """Return the file that the trainer reads."""
        context, experiment = self.opened.context, self.opened.experiment
        files = [
            training_rows(sources.stored_rows(context, manifest), dropped, experiment, host)
            for manifest, dropped in zip(self.manifests, self.dropped, strict=True)
        ]
        if len(files) == 1:
            return files[0]
        mixed = mixing.write_mixture(files, [part.used for part in self.parts], seed, host.scratch() / files[0].name)
        for file in files:
            discard(file, self.manifests, self.opened)
        return mixed


def is_frozen(rows: Path, manifests: Sequence[Manifest], opened: OpenExperiment) -> bool:
    """Say whether a file of rows is a source's own, and not a copy that was made for one chunk."""
    return any(rows == sources.stored_rows(opened.context, manifest) for manifest in manifests)


def discard(rows: Path, manifests: Sequence[Manifest], opened: OpenExperiment) -> None:
    if not is_frozen(rows, manifests, opened):
        rows.unlink()


def require_same(request: TrainRequest, what: str, before: object, after: object) -> None:
    if before != after:
        cause = f"--parent continues a run, so its {what} cannot change from {before} to {after}"
        raise Refusal("E_REFUSAL", cause, f"keep it, or start a new stage with --weights-from {request.parent}")


def open_sources(
    opened: OpenExperiment,
    refs: Sequence[Ref],
    algorithm: Algorithm,
    request: TrainRequest,
    continued: TrainPlan | None,
) -> list[Manifest]:
    """Return the manifests, unless one does not suit the algorithm, the others or the parent."""
    context, experiment = opened.context, opened.experiment
    if not refs:
        raise Refusal("E_REFUSAL", "no source is named", "add --source NAME")
    if repeated := [ref for at, ref in enumerate(refs) if ref in refs[:at]]:
        raise Refusal("E_REFUSAL", f"{repeated[0]} is named twice", "to use its rows more often, give it a --mix share")
    installed = (sources.installed(context, ref, "E_PREFLIGHT") for ref in refs)
    manifests = [at_revision_of(context, manifest, experiment.dev.grader) for manifest in installed]
    if len({manifest.kind for manifest in manifests}) > 1:
        kinds = ", ".join(f"{manifest.ref} is {manifest.kind}" for manifest in manifests)
        fix = "train on one kind, then on the other with --weights-from"
        raise Refusal("E_REFUSAL", f"sources of different kinds cannot be mixed: {kinds}", fix)
    for manifest in manifests:
        _check_source(experiment, algorithm, manifest)
    # The same rows may have been added again under another name.
    if continued and (before := [one.fingerprint for one in continued.sources]) != [m.fingerprint for m in manifests]:
        require_same(request, "source", continued.source, JOINER.join(map(str, refs)))
        require_same(request, "source fingerprint", " ".join(before), " ".join(one.fingerprint for one in manifests))
    return manifests


def choose_rows(
    opened: OpenExperiment,
    manifests: Sequence[Manifest],
    request: TrainRequest,
    continued: TrainPlan | None,
    host: Host,
    *,
    gated: bool,
) -> ChunkRows:
    """Leave out the rows that repeat an exam, or refuse, and share an epoch among the sources."""
    names, dropped, infos = [str(manifest.ref) for manifest in manifests], [], []
    shares = mixing.shares_of(names, request.mix)
    warnings: list[str] = []
    for at, manifest in enumerate(manifests):
        overlap, before = _overlap(opened, manifest, gated=gated), continued.sources[at] if continued else None
        if overlap.rows and not (request.drop_overlap or (before and before.dropped_rows)):
            cause = f"{manifest.ref} repeats exam prompts: {describe_overlap(overlap.rows)}"
            raise Refusal("E_REFUSAL", cause, "add --drop-overlap to train without those rows")
        dropped.append(rows_to_drop(overlap, manifest, before, asked=request.drop_overlap))
        infos.append(_source_info(opened, manifest, len(dropped[-1]), host))
        # Rows that are mixed in are meant to differ from the task's.
        said = attrs.evolve(overlap, other_system=overlap.other_system and at == 0)
        found = overlap_warnings(said, dropped[-1], opened.experiment)
        warnings += [f"{manifest.ref}: {warning}" for warning in found] if len(manifests) > 1 else found
    if len(infos) > 1 and (several := [info.name for info in infos if not info.one_turn]):
        cause = f"{several[0]} takes several turns or tool calls, which a trainer runs for one environment at a time"
        raise Refusal("E_REFUSAL", cause, "train on it alone, then on the others with --weights-from")
    if continued and not request.mix:
        shares = [before.share for before in continued.sources]
    counts = mixing.rows_in_an_epoch(names, [info.rows for info in infos], shares)
    if continued and len(counts) > 1:
        require_same(request, "rows of each source in an epoch", [one.used for one in continued.sources], counts)
    parts = tuple(
        TrainedSource(
            name=info.name, fingerprint=one.fingerprint, rows=info.rows, dropped_rows=len(out), used=used, share=share
        )
        for one, info, out, used, share in zip(manifests, infos, dropped, counts, shares, strict=True)
    )
    info = attrs.evolve(infos[0], rows=sum(counts))
    return ChunkRows(
        opened=opened, manifests=manifests, dropped=dropped, parts=parts, info=info, warnings=tuple(warnings)
    )


def _check_source(experiment: Experiment, algorithm: Algorithm, manifest: Manifest) -> None:
    if manifest.kind != (wanted := ALGORITHMS[algorithm]).kind:
        fitting = [name for name, takes in ALGORITHMS.items() if takes.kind == manifest.kind]
        cause = f"{algorithm} takes {wanted.source}, and {manifest.ref} is of kind {manifest.kind}"
        raise Refusal("E_REFUSAL", cause, f"use --recipe {fitting[0]}" if fitting else "name another --source")
    same_grader = grader_identity(manifest.grader) == grader_identity(experiment.dev.grader)
    if manifest.grader and not same_grader and not experiment.allow_other_grader:
        cause = f"{manifest.ref} does not use the grader of {experiment.dev.name}"
        raise Refusal("E_REFUSAL", cause, "add it with that grader, or init an experiment with --allow-other-grader")


def _overlap(opened: OpenExperiment, manifest: Manifest, *, gated: bool) -> Overlap:
    try:
        return source_overlap(opened, sources.require_intact(opened.context, manifest, "E_PREFLIGHT"))
    except Refusal as refusal:
        # Reading the rows finds drift early, but a missing baseline is reported first.
        if gated and refusal.code == "E_PREFLIGHT":
            gates.require_baseline(opened.history)
        raise


def _source_info(opened: OpenExperiment, manifest: Manifest, dropped: int, host: Host) -> SourceInfo:
    if dropped == manifest.rows or manifest.kind == "eval":
        raise Refusal("E_REFUSAL", f"every row of {manifest.ref} is in an exam", "name another --source")
    env = manifest.environment(opened.context.root) if manifest.grader else None
    one_turn = describe(opened.context, env, host).one_turn if env else True
    rows = manifest.rows - dropped
    return SourceInfo(name=str(manifest.ref), kind=manifest.kind, rows=rows, environment=env, one_turn=one_turn)
