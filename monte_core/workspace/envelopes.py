"""Envelopes, and what a server needs to put an agent inside one."""

from collections.abc import Sequence

import attrs

from monte_core.api import Json, LaunchRequest, Refusal
from monte_core.catalog.site import Site
from monte_core.evidence.envelopes import Meter
from monte_core.ledger.records import as_json
from monte_core.remote.boxes import choose_box, known_boxes, open_boxes
from monte_core.runs.envelopes import approval, store
from monte_core.runs.envelopes.gate import require_time
from monte_core.runs.envelopes.own_data import add_own_dataset
from monte_core.runs.envelopes.sight import open_to_agents
from monte_core.runs.histories import history_of
from monte_core.runs.pairing import Pairing
from monte_core.runs.views import run_view
from monte_core.workspace.base import Base
from monte_core.workspace.boxes import hear_from_boxes


@attrs.frozen
class SiteBoxes:
    """`store.Boxes`, from this data root's records alone."""

    site: Site

    def meters(self) -> list[Meter]:
        return [
            Meter(price=box.price, start=box.launched, end=box.ended or box.latest_end)
            for box in known_boxes(self.site)
            if box.price is not None and box.latest_end
        ]

    def busy_with(self, experiment: str) -> set[str]:
        return {box.record.tag for box in open_boxes(self.site) if experiment in box.pending().values()}

    def chosen(self, request: LaunchRequest) -> tuple[str, float | None] | None:
        if not (request.remote or request.box) or not open_boxes(self.site):
            return None
        box = choose_box(self.site, request.box, "E_REMOTE")
        return box.record.tag, box.price


class Envelopes(Base):
    def create_envelope(
        self,
        experiment: str,
        *,
        hours: float,
        runs: int | None = None,
        steps: int | None = None,
        spend: float | None = None,
        recipes: Sequence[str] = (),
        sources: Sequence[str] = (),
        allow_set: Sequence[str] = (),
        allow_own_data: bool = False,
        yes: bool = False,
    ) -> Json:
        """Without `recipes`, the four algorithms; without `sources`, the newest version of each that is here."""
        site, history = self._site, history_of(self._site, experiment)
        asked = approval.Asked(
            hours=hours,
            runs=runs,
            steps=steps,
            spend=spend,
            recipes=recipes,
            sources=sources,
            allow_set=allow_set,
            allow_own_data=allow_own_data,
        )
        terms = approval.draft(site, history, asked)
        for line in approval.describe(terms, hours):
            site.console.say(line)
        for warning in (warnings := approval.cautions(history, terms)):
            site.console.warn(warning)
        self._confirm("approve?", yes=yes)
        return {**self._envelope_view(approval.begin(site, terms, hours)), "warnings": warnings}

    def list_envelopes(self) -> list[Json]:
        """Oldest first, closed ones included."""
        keys = ("id", "experiment", "state", "created", "ends", "closed", "ceilings", "used", "left")
        views = (one.view(SiteBoxes(self._site)) for one in store.all_envelopes(self._site))
        return [{key: view[key] for key in keys} for view in views]

    def show_envelope(self, experiment: str) -> Json:
        """The experiment's newest, open or closed."""
        found = store.envelopes_of(self._site, self._site.ledger.experiment(experiment).id)
        if not found:
            fix = f"monte envelope create {experiment} --hours 8"
            raise Refusal("E_NOT_FOUND", f"{experiment} has no envelope on this data root", fix)
        hear_from_boxes(self._site, experiment)
        return self._envelope_view(found[-1])

    def close_envelope(self, experiment: str) -> Json:
        """A launch in progress keeps its reservation and its deadline."""
        with store.exclusively(self._site, self._site.ledger.experiment(experiment).id):
            if envelope := store.open_envelope(self._site, experiment):
                envelope.close()
        return self.show_envelope(experiment)

    def agent_scope(self) -> dict[str, bool]:
        """The experiments that an agent may read, each with whether it has an open envelope."""
        return {name: store.open_envelope(self._site, name) is not None for name in open_to_agents(self._site)}

    def add_agent_dataset(self, experiment: str, name: str, rows: Sequence[Json]) -> Json:
        """Under `allow_own_data`. The result is the same whether or not some rows are in a sealed exam."""
        envelope = store.required_envelope(self._site, experiment)
        with store.exclusively(self._site, envelope.terms.experiment_id):
            require_time(envelope, SiteBoxes(self._site))
            source = add_own_dataset(envelope, name, rows)
        return {key: as_json(source)[key] for key in ("name", "kind", "rows")}

    def record_agent_refusal(self, experiment: str | None, action: str, refusal: Refusal) -> None:
        """In the experiment's open envelope, or if it has none in every open envelope."""
        envelopes = store.open_envelopes(self._site)
        for envelope in [envelopes[experiment]] if experiment in envelopes else envelopes.values():
            envelope.note_refusal(action, refusal, agent=True)

    def _envelope_view(self, envelope: store.StoredEnvelope) -> Json:
        view = envelope.view(SiteBoxes(self._site))
        history = self._site.ledger.history(envelope.terms.experiment)
        standing = Pairing(self._site, history).standing
        return {**view, "runs": [{**run_view(standing, history.by_id[run["id"]]), **run} for run in view["runs"]]}
