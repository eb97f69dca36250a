"""From `monte envelope create`'s flags to terms, with every recipe and source pinned."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import attrs

from monte_core.api import GraderPin, Refusal
from monte_core.catalog import sources
from monte_core.catalog.site import Site
from monte_core.evidence.envelopes import ApprovedRecipe, ApprovedSource, Envelope
from monte_core.evidence.history import History
from monte_core.ledger.manifests import Ref, local_refs, read_manifest
from monte_core.ledger.records import new_id, now, stored_form, write_record
from monte_core.registry.settings import refuse_credentials
from monte_core.runs.envelopes.own_data import PREFIX
from monte_core.runs.envelopes.store import StoredEnvelope, envelopes_of, exclusively, open_envelope
from monte_core.runs.recipes import ALGORITHMS, load_recipe
from monte_core.runs.train_plan import source_overlap

_MOST = {"hours": 8760, "spend": 10**9, "runs": 10**9, "steps": 10**12}


@attrs.frozen(kw_only=True)
class Asked:
    hours: float
    runs: int | None
    steps: int | None
    spend: float | None
    recipes: Sequence[str]
    sources: Sequence[str]
    allow_set: Sequence[str]
    allow_own_data: bool


def draft(site: Site, history: History, asked: Asked) -> Envelope:
    """It has no id or window until it is approved."""
    _check(asked)
    experiment = history.experiment
    _require_none_active(site, experiment.name)
    for exam in experiment.with_role("visible", "guard"):
        _require_price(asked, exam.name, exam.grader)
    if asked.sources:
        refs = dict.fromkeys(sources.resolve(site, name) for name in asked.sources)
        approved = [_source(site, history, ref, asked) for ref in refs]
    else:
        approved = _sources_here(site, history, asked)
    terms = Envelope(
        id="",
        experiment=experiment.name,
        experiment_id=experiment.id,
        created="",
        ends="",
        runs=asked.runs,
        steps=asked.steps,
        spend=asked.spend,
        recipes=tuple(map(pin_recipe, dict.fromkeys(asked.recipes or ALGORITHMS))),
        sources=tuple(approved),
        allow_set=tuple(dict.fromkeys(asked.allow_set)),
        allow_own_data=asked.allow_own_data,
    )
    refuse_credentials(terms)
    return terms


def begin(site: Site, terms: Envelope, hours: float) -> StoredEnvelope:
    with exclusively(site, terms.experiment_id):
        _require_none_active(site, terms.experiment)
        earlier = envelopes_of(site, terms.experiment_id)
        created = now()
        ends = (datetime.fromisoformat(created) + timedelta(hours=hours)).isoformat(timespec="milliseconds")
        terms = attrs.evolve(terms, id=new_id(earlier[-1].folder.name if earlier else None), created=created, ends=ends)
        envelope = StoredEnvelope(site, site.root / "envelopes" / terms.experiment_id / terms.id)
        write_record(envelope.folder / "envelope.json", terms)
        for one in earlier:
            one.close()
    return envelope


def pin_recipe(name: str) -> ApprovedRecipe:
    recipe = load_recipe(name)
    return ApprovedRecipe(
        name=name,
        path=None if name in ALGORITHMS else str(Path(name).expanduser().resolve()),
        algorithm=recipe.algorithm,
        trainer=recipe.trainer,
        settings=stored_form(recipe.settings or {}),
    )


def describe(terms: Envelope, hours: float) -> list[str]:
    """What the person is asked to approve."""
    ceilings = [
        "any number of runs" if terms.runs is None else f"{terms.runs:,} runs",
        "any number of steps" if terms.steps is None else f"{terms.steps:,} steps",
        "any spend" if terms.spend is None else f"${terms.spend:,.2f} of box time, idle time included",
    ]
    return [
        f"envelope for {terms.experiment}, for {hours:g} h",
        f"  ceilings  {', '.join(ceilings)}",
        *(f"  recipe    {_recipe_in_words(recipe)}" for recipe in terms.recipes),
        *(f"  source    {one.name} ({one.kind}, {one.rows:,} rows)" for one in terms.sources),
        f"  own data  {'allowed' if terms.allow_own_data else 'not allowed'}",
        f"  may set   {', '.join(terms.allow_set) or 'nothing'}",
        "  never     a sealed exam (the baseline and the claim), a promotion or a deletion",
    ]


def cautions(history: History, terms: Envelope) -> list[str]:
    name = terms.experiment
    warnings = [
        f"{one.name} repeats exam prompts in {one.overlap:,} of its rows, which launches over MCP leave out"
        for one in terms.sources
        if one.overlap
    ]
    if not history.has_baseline:
        warnings.append(
            f"{name} has no baseline, which scores a sealed exam and so cannot run inside an envelope: "
            f"run monte eval {name} first"
        )
    if not terms.sources and not terms.allow_own_data:
        warnings.append("there is no source to train on")
    warnings += [f"{run.name} is running, outside the envelope" for run in history.runs if run.status == "running"]
    if terms.spend is not None:
        warnings.append("the spend ceiling stops runs; a box goes on billing until its idle limit or monte box down")
    return warnings


def _recipe_in_words(recipe: ApprovedRecipe) -> str:
    if recipe.path is None:
        return recipe.name
    settings = "".join(f" {key}={value}" for key, value in recipe.settings.items())
    return f"{recipe.path}, as it is now: {recipe.algorithm} by {recipe.trainer or 'the default trainer'}{settings}"


def _check(asked: Asked) -> None:
    for name, most in _MOST.items():
        value = getattr(asked, name)
        if value is not None and not (0 < value <= most and math.isfinite(value)):
            raise Refusal("E_REFUSAL", f"--{name} cannot be {value}", f"give a number above 0, up to {most}")
    for key in asked.allow_set:
        if not key or "=" in key:
            fix = "give a setting's name; to fix its value, put it in a recipe file"
            raise Refusal("E_REFUSAL", "--allow-set takes a name, without a value", fix)


def _require_none_active(site: Site, name: str) -> None:
    if (current := open_envelope(site, name)) and not current.expired:
        refusal = current.terms.refusal(f"{name} has an envelope until {current.terms.ends}, and none is ever widened")
        current.note_refusal("another envelope", refusal, agent=False)
        raise refusal


def _require_price(asked: Asked, name: str, grader: GraderPin | None) -> None:
    url = grader.info.destination if grader else None
    if asked.spend is not None and url and urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
        cause = f"{name} is graded at {url}, which has no price that --spend could count"
        raise Refusal("E_ENVELOPE", cause, "limit it with --runs and --steps instead")


def _source(site: Site, history: History, ref: Ref, asked: Asked) -> ApprovedSource:
    manifest = sources.intact(site, ref, "E_REFUSAL")
    if manifest.kind == "eval":
        raise Refusal("E_REFUSAL", f"{ref} is an exam, not something to train on", "name another --source")
    _require_price(asked, str(ref), manifest.grader)
    overlap = len(source_overlap(site, history, manifest).dropped)
    if overlap == manifest.rows:
        raise Refusal("E_REFUSAL", f"every row of {ref} is in an exam", "name another --source")
    return ApprovedSource(name=str(ref), kind=manifest.kind, rows=manifest.rows, overlap=overlap)


def _sources_here(site: Site, history: History, asked: Asked) -> list[ApprovedSource]:
    """The newest version of each that a person added."""
    approved = []
    for ref in {ref.name: ref for ref in local_refs(site.root) if not ref.name.startswith(PREFIX)}.values():
        try:
            if read_manifest(site.root, ref).kind != "eval":
                approved.append(_source(site, history, ref, asked))
        except Refusal as refusal:
            site.console.warn(f"leaving out {ref}: {refusal.cause}")
    return approved
