"""Exporting the bytes that the claim scored, with their evidence."""

import contextlib
from pathlib import Path

from monte_core import views
from monte_core.api import Progress, Refusal, Storage, user_path
from monte_core.catalog.adapters import export_adapter
from monte_core.catalog.rounds import seen_through, was_checked
from monte_core.catalog.seen import PROMPTS, write_seen
from monte_core.catalog.sources import frozen_tasks
from monte_core.catalog.unchanged import require_trained
from monte_core.context import Context
from monte_core.evidence.conclusions import Alternative, unbeaten
from monte_core.evidence.gates import promotable
from monte_core.evidence.records import EvalPlan, Promotion
from monte_core.hosting.converted import beside, ensure_converted
from monte_core.hosting.host import temporary_host
from monte_core.ledger.encoding import new_id, now, write_record
from monte_core.ledger.files import files_under, place_folder, require_free, scratch_folder
from monte_core.promotion.assembling import Assembly
from monte_core.promotion.evidence_file import EVIDENCE
from monte_core.promotion.gathering import gather_evidence
from monte_core.registry.settings import refuse_credentials
from monte_core.results.open_experiment import OpenExperiment, require_here, try_sync
from monte_core.tables.prompts import shared_system
from monte_core.vault.objects import scheme_of, transfer
from monte_core.vault.weights import ensure_checkpoint


def promote(context: Context, name: str, confirm: str, dest: str, *, adapter: bool) -> views.Verification:
    """Write the claimed checkpoint to `dest`, with its card and evidence, if the claim earns it."""
    require_here(context, name)
    if refusal := try_sync(context, name, compare=True):
        context.console.warn(f"going on without the Vault: {refusal.cause}")
    opened = OpenExperiment(context, name)
    history = opened.history
    if confirm != name:
        raise Refusal("E_CONFIRM", "--confirm does not match the experiment's name", f"type --confirm {name}")
    claim = promotable(opened.scoreboard)
    if history.mock:
        raise Refusal("E_REFUSAL", f"{name} is a mock experiment, which never promotes", "repeat it with real stacks")
    assert isinstance(claim.plan, EvalPlan)
    checkpoint = history.checkpoints[claim.plan.checkpoint or ""]
    if checkpoint.weights != claim.plan.weights:
        raise Refusal("E_VERIFICATION", f"{checkpoint.name} is not what the claim scored", "monte fsck")
    refuse_credentials(dest)
    is_url = scheme_of(dest) != "file"
    staging = context.ledger.scratch_parent / "promoting"
    target = staging if is_url else user_path(dest.removeprefix("file://")).resolve()
    require_free(target, instead=f"{name}-model")
    source = ensure_checkpoint(context.vault, history.experiment, checkpoint, state=False, code="E_VERIFICATION")
    require_trained(context, history, checkpoint)
    evidence = gather_evidence(opened, checkpoint)
    system = shared_system(frozen_tasks(context, opened.exams[history.experiment.test.name]))
    with temporary_host(context) as host, scratch_folder(target) as folder:
        assembly = Assembly(evidence, {path: source / path for path in checkpoint.servable}, system, host)
        seen = seen_through(context, history, checkpoint.name)
        write_seen(prompts := host.scratch() / PROMPTS, seen)
        assembly.add_prompts(prompts, checked=was_checked(context, history.experiment))
        if adapter:
            exported = export_adapter(history.experiment, checkpoint, host)
            assembly.add_adapter({f"adapter/{file.name}": file for file in sorted(exported.iterdir())})
        if scored := history.ticket_file(claim.plan):
            cache = ensure_converted(context, history.experiment, checkpoint.weights, scored)
            assembly.add_converted(claim.plan.serving, claim.plan.cohort, beside(source, cache, scored, host))
        report = assembly.write(folder)
        if is_url:
            _upload(context, folder, dest)
        else:
            place_folder(folder, target)
    dest = dest if is_url else str(target)
    try:
        write_record(context.ledger.folder(name) / "promotions" / f"{new_id()}.json", Promotion(dest=dest, time=now()))
    except OSError as error:
        context.console.warn(f"{dest} is whole, but the data root could not note the promotion: {error.strerror}")
    if seen.gaps:
        context.console.warn(f"{PROMPTS} may lack prompts that a next round must not seal: {seen.unknown}")
    _warn_of_alternatives(context, opened.scoreboard.alternatives(claim, history.experiment.test.name))
    if (general := opened.scoreboard.selected_general) and general.warning:
        context.console.warn(general.warning)
    for warning in evidence.get("warnings", ()):
        context.console.warn(warning)
    return {**report, "path": dest}


def _warn_of_alternatives(context: Context, alternatives: list[Alternative]) -> None:
    if not alternatives:
        context.console.warn(
            "no alternative was tried, so a classifier or a better prompt may do as well as this model; "
            "monte experiment init --fair DATASET tries them"
        )
    elif short := unbeaten(alternatives):
        context.console.warn(f"this model has not beaten every alternative. {' '.join(short.values())}")


def _occupied(dest: str) -> Refusal:
    return Refusal("E_REFUSAL", f"{dest} exists and is not empty", "name a new --dest")


def _bucket_of(context: Context, url: str) -> tuple[Storage, str]:
    """Return the storage above a destination URL, and the destination's name in it."""
    refuse_credentials(url)
    base, _, name = url.rstrip("/").rpartition("/")
    if base.endswith("/"):
        raise Refusal("E_REFUSAL", f"{url} names a whole bucket", f"give --dest {url.rstrip('/')}/NAME")
    return context.open_storage(base), name


def require_reachable(context: Context, dest: str) -> None:
    """Find a mistyped bucket before waiting on the Vault or copying any weights."""
    if scheme_of(dest) != "file":
        storage, name = _bucket_of(context, dest)
        storage.size(f"{name}/{EVIDENCE}")


def _upload(context: Context, folder: Path, url: str) -> None:
    """Upload a folder. A bucket has no rename, so the files that make it load go last, and a failure takes all back."""
    storage, name = _bucket_of(context, url)
    if storage.list(f"{name}/"):
        raise _occupied(url)
    sizes, written = {path: (folder / path).stat().st_size for path in files_under(folder)}, []

    def upload(path: str, progress: Progress | None = None) -> None:
        if not storage.upload(f"{name}/{path}", folder / path, progress=progress):
            raise _occupied(url)
        written.append(path)

    last = [path for path in ("config.json", EVIDENCE) if path in sizes]
    try:
        transfer(context.console, "uploading", upload, {path: size for path, size in sizes.items() if path not in last})
        for path in last:
            upload(path)
        if storage.list(f"{name}/") != {f"{name}/{path}": size for path, size in sizes.items()}:
            raise Refusal("E_VERIFICATION", f"{url} does not hold what was sent", "promote again")
    except BaseException:
        with contextlib.suppress(Refusal):
            for path in reversed(written):
                storage.delete(f"{name}/{path}")
        raise
