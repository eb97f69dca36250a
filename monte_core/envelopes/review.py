"""Listing, showing and closing envelopes."""

from typing import cast

from monte_core import views
from monte_core.api import Refusal
from monte_core.context import Context
from monte_core.envelopes import stored
from monte_core.results.open_experiment import OpenExperiment


def list_envelopes(context: Context) -> list[views.EnvelopeSummary]:
    wanted = views.EnvelopeSummary.__annotations__
    found = (envelope.view() for envelope in stored.all_envelopes(context))
    return [cast(views.EnvelopeSummary, {key: value for key, value in view.items() if key in wanted}) for view in found]


def show_envelope(context: Context, experiment: str) -> views.Envelope:
    if not (found := stored.envelopes_of(context, context.ledger.experiment(experiment).id)):
        fix = f"monte envelope create {experiment} --hours 8"
        raise Refusal("E_NOT_FOUND", f"{experiment} has no envelope on this data root", fix)
    view, opened = found[-1].view(), OpenExperiment(context, experiment)
    return {**view, "runs": [{**opened.view(opened.history.by_id[run["id"]]), **run} for run in view["runs"]]}


def close_envelope(context: Context, experiment: str) -> None:
    with stored.exclusively(context, context.ledger.experiment(experiment).id):
        if envelope := stored.open_envelope(context, experiment):
            envelope.close()
