"""`convert`: a promoted folder with a quantised file added, and what quantising costs on the visible exam."""

from pathlib import Path

from monte_core import views
from monte_core.api import Choice, Json, Refusal, user_path
from monte_core.catalog import sources
from monte_core.catalog.seen import PROMPTS
from monte_core.deploying.promoted import Promoted
from monte_core.deploying.sides import Side, Stack
from monte_core.deploying.sitting import Paper, sit
from monte_core.evidence.records import BASE, TARGET, PluginSpec
from monte_core.hosting.host import RunHost
from monte_core.ledger.files import place_folder, require_free, scratch_folder
from monte_core.promotion.assembling import Assembly
from monte_core.promotion.evidence_file import claim_made_on, concluded, exam_evidence, metric_of
from monte_core.registry.settings import refuse_credentials

_REWRITTEN = ("checksum", "card", "converted")


def convert(promoted: Promoted, options: Json, dest: str, serving: Choice, host: RunHost) -> views.Verification:
    context, evidence, target = host.context, promoted.evidence, user_path(dest).resolve()
    refuse_credentials(options)
    _require_new(target, dest, promoted)
    stack = Stack.of(PluginSpec(name=context.registry.for_purpose("serving", "quantises"), options=options), host)
    claimed, made_on = promoted.stack(serving, host, as_claimed=True), claim_made_on(evidence)
    if claimed.info.mock:
        raise Refusal(
            "E_REFUSAL", f"{claimed.spec.name} is a simulation, and this score is evidence", "name a --serving"
        )
    paper = _visible_exam(promoted, host)
    before = promoted.servable(claimed, host)
    if before.converted != promoted.claimed_file:
        cause = f"the claim was made on {made_on}, which {claimed.spec.name} would not serve from {promoted.folder}"
        raise Refusal("E_REFUSAL", cause, "drop --serving, and convert the folder that monte promote wrote")
    after = promoted.servable(stack, host)
    [name] = after.converted
    if after.converted == before.converted:
        raise Refusal("E_REFUSAL", f"the claim scored {name}, which is in {promoted.folder}", "name another --quant")
    was = sit(Side.served(made_on, claimed, lambda: before, promoted.rules, host), paper, host)
    now = sit(Side.served(name, stack, lambda: after, promoted.rules, host), paper, host)
    comparison = exam_evidence(paper.env.name, {BASE: was.scores, TARGET: now.scores}, **paper.rules)
    comparison |= {"changed": now.changed_from(was), "claimed_cohort": claimed.cohort}

    kept = concluded({key: value for key, value in evidence.items() if key not in _REWRITTEN})
    assembly = Assembly(kept, promoted.model_files, promoted.system, host)
    if "adapter" in evidence:
        assembly.add_adapter({path: promoted.folder / path for path in evidence["adapter"]["files"]})
    if "prompts" in evidence:
        assembly.add_prompts(promoted.folder / PROMPTS, checked=evidence["prompts"]["checked"])
    assembly.add_converted(stack.spec, stack.cohort, after, comparison)
    with scratch_folder(target) as folder:
        report = assembly.write(folder)
        place_folder(folder, target)
    if comparison["deltas"][BASE]["direction"] == "worse":
        host.warn(f"{name} is worse than what was claimed, so the claim overstates it; try a larger --quant")
    return {**report, "path": str(target)}


def _require_new(target: Path, dest: str, promoted: Promoted) -> None:
    if "://" in dest or target.is_relative_to(promoted.folder):
        raise Refusal("E_REFUSAL", f"{dest} is not a folder on this machine outside {promoted.folder}", "name one")
    require_free(target, instead=f"{promoted.folder.name}-gguf")


def _visible_exam(promoted: Promoted, host: RunHost) -> Paper:
    """Find the deciding visible exam, which the folder pins and does not hold."""
    context, measured = host.context, promoted.evidence["measurement"]
    exam = next(one for one in measured["exams"] if one["role"] == "visible")
    fix = "run it with the data root or the Vault of the experiment"
    try:
        manifest = sources.intact(context, sources.resolve(context, exam["name"]), "E_PREFLIGHT")
    except Refusal as refusal:
        if refusal.code != "E_NOT_FOUND":
            raise
        raise Refusal("E_NOT_FOUND", f"the visible exam {exam['name']} is not here", fix) from refusal
    if manifest.fingerprint != exam["fingerprint"]:
        raise Refusal("E_NOT_FOUND", f"the {exam['name']} here is not the exam of {measured['name']}", fix)
    env = manifest.environment(context.root)
    return Paper(
        env=env,
        tasks=list(sources.tasks_of(env)),
        sampling=exam["sampling"],
        repeats=promoted.claim["repeats"],
        seed=promoted.claim["seed"],
        metric=metric_of(promoted.evidence, {"exam": exam["name"]}),
    )
