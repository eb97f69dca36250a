"""What a person does with envelopes: creating one, with every recipe and source pinned; showing it; closing it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import attrs

from monte_core import views
from monte_core.api import AGENT_PREFIX, GraderPin, Refusal, user_path
from monte_core.catalog import sources
from monte_core.context import Context
from monte_core.envelopes.rules import ApprovedRecipe, ApprovedSource, Envelope
from monte_core.envelopes.stored import StoredEnvelope, all_envelopes, envelopes_of, exclusively, open_envelope
from monte_core.evidence.history import History
from monte_core.ledger.encoding import new_id, now, stored_form, write_record
from monte_core.ledger.manifests import Ref, local_refs, read_manifest
from monte_core.registry.settings import refuse_credentials
from monte_core.results.open_experiment import OpenExperiment
from monte_core.training.overlap import rows_to_drop, source_overlap
from monte_core.training.recipes import ALGORITHMS, load_recipe

_MOST = {"hours": 8760, "spend": 10**9, "runs": 10**9, "steps": 10**12}


class Asked(NamedTuple):
    hours: float
    runs: int | None
    steps: int | None
    spend: float | None
    recipes: Sequence[str]
    sources: Sequence[str]
    allow_set: Sequence[str]
    allow_own_data: bool


def create_envelope(opened: OpenExperiment, asked: Asked, *, yes: bool) -> views.Envelope:
    """Show the terms, ask for approval, and open the envelope."""
    context, terms = opened.context, _draft(opened, asked)
    for line in _describe(terms, asked.hours):
        context.console.say(line)
    for warning in (warnings := _cautions(opened.history, terms)):
        context.console.warn(warning)
    context.confirm("approve?", yes=yes)
    return {**_begin(context, terms, asked.hours).view(), "warnings": warnings}


def _draft(opened: OpenExperiment, asked: Asked) -> Envelope:
    """Pin the terms. They have no id or window until they are approved."""
    _check(asked)
    context, experiment = opened.context, opened.experiment
    _require_none_active(context, experiment.name)
    for exam in experiment.with_role("visible", "guard"):
        _require_price(asked, exam.name, exam.grader)
    if asked.sources:
        refs = dict.fromkeys(sources.resolve(context, name) for name in asked.sources)
        approved = [_source(opened, ref, asked) for ref in refs]
    else:
        approved = _sources_here(opened, asked)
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


def _begin(context: Context, terms: Envelope, hours: float) -> StoredEnvelope:
    with exclusively(context, terms.experiment_id):
        _require_none_active(context, terms.experiment)
        earlier = envelopes_of(context, terms.experiment_id)
        created = now()
        ends = (datetime.fromisoformat(created) + timedelta(hours=hours)).isoformat(timespec="milliseconds")
        terms = attrs.evolve(terms, id=new_id(earlier[-1].folder.name if earlier else None), created=created, ends=ends)
        envelope = StoredEnvelope(context, context.root / "envelopes" / terms.experiment_id / terms.id)
        write_record(envelope.folder / "envelope.json", terms)
        for one in earlier:
            one.close()
    return envelope


def pin_recipe(name: str) -> ApprovedRecipe:
    recipe = load_recipe(name)
    return ApprovedRecipe(
        name=name,
        path=None if name in ALGORITHMS else str(user_path(name).resolve()),
        algorithm=recipe.algorithm,
        trainer=recipe.trainer,
        settings=stored_form(recipe.settings or {}),
    )


def _describe(terms: Envelope, hours: float) -> list[str]:
    """Put into words what the person is asked to approve."""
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


def _cautions(history: History, terms: Envelope) -> list[str]:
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
        if value is not None and not 0 < value <= most:
            raise Refusal("E_REFUSAL", f"--{name} cannot be {value}", f"give a number above 0, up to {most}")
    for key in asked.allow_set:
        if not key or "=" in key:
            fix = "give a setting's name; to fix its value, put it in a recipe file"
            raise Refusal("E_REFUSAL", "--allow-set takes a name, without a value", fix)


def _require_none_active(context: Context, name: str) -> None:
    if (current := open_envelope(context, name)) and not current.expired:
        refusal = current.terms.refusal(f"{name} has an envelope until {current.terms.ends}, and none is ever widened")
        current.note_refusal("another envelope", refusal, agent=False)
        raise refusal


def _require_price(asked: Asked, name: str, grader: GraderPin | None) -> None:
    url = grader.info.destination if grader else None
    if asked.spend is not None and url and urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
        cause = f"{name} is graded at {url}, which has no price that --spend could count"
        raise Refusal("E_ENVELOPE", cause, "limit it with --runs and --steps instead")


def _source(opened: OpenExperiment, ref: Ref, asked: Asked) -> ApprovedSource:
    manifest = sources.intact(opened.context, ref, "E_REFUSAL")
    if manifest.kind == "eval":
        raise Refusal("E_REFUSAL", f"{ref} is an exam, not something to train on", "name another --source")
    _require_price(asked, str(ref), manifest.grader)
    overlap = len(rows_to_drop(source_overlap(opened, manifest), manifest, None, asked=True))
    if overlap == manifest.rows:
        raise Refusal("E_REFUSAL", f"every row of {ref} is in an exam", "name another --source")
    return ApprovedSource(name=str(ref), kind=manifest.kind, rows=manifest.rows, overlap=overlap)


def _sources_here(opened: OpenExperiment, asked: Asked) -> list[ApprovedSource]:
    """Approve the newest version of each source that a person added here."""
    context, approved = opened.context, []
    for ref in {ref.name: ref for ref in local_refs(context.root) if not ref.name.startswith(AGENT_PREFIX)}.values():
        try:
            if read_manifest(context.root, ref).kind != "eval":
                approved.append(_source(opened, ref, asked))
        except Refusal as refusal:
            context.console.warn(f"leaving out {ref}: {refusal.cause}")
    return approved


def list_envelopes(context: Context) -> list[views.EnvelopeSummary]:
    wanted = views.EnvelopeSummary.__annotations__
    found = (envelope.view() for envelope in all_envelopes(context))
    return [cast(views.EnvelopeSummary, {key: value for key, value in view.items() if key in wanted}) for view in found]


def show_envelope(context: Context, experiment: str) -> views.Envelope:
    if not (found := envelopes_of(context, context.ledger.experiment(experiment).id)):
        fix = f"monte envelope create {experiment} --hours 8"
        raise Refusal("E_NOT_FOUND", f"{experiment} has no envelope on this data root", fix)
    view, opened = found[-1].view(), OpenExperiment(context, experiment)
    return {**view, "runs": [{**opened.view(opened.history.by_id[run["id"]]), **run} for run in view["runs"]]}


def close_envelope(context: Context, experiment: str) -> None:
    with exclusively(context, context.ledger.experiment(experiment).id):
        if envelope := open_envelope(context, experiment):
            envelope.close()
