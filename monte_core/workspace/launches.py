"""Starting and stopping runs."""

from monte_core.api import Json, LaunchRequest, LoopRequest, Recipe, Trainer
from monte_core.runs import recovery
from monte_core.runs.envelopes.gate import admitted
from monte_core.runs.histories import named_run, sync_or_warn
from monte_core.runs.launch import launch_run
from monte_core.runs.loop import launch_loop
from monte_core.runs.pairing import Pairing
from monte_core.runs.recipes import ALGORITHMS, load_recipe, with_portable_types
from monte_core.runs.status import experiment_status
from monte_core.runs.train_plan import default_trainer
from monte_core.runs.views import run_view
from monte_core.workspace.base import Base
from monte_core.workspace.boxes import box_running, hear_from_boxes, launch_on_box
from monte_core.workspace.envelopes import SiteBoxes


class Launches(Base):
    def plan(self, request: LaunchRequest) -> Json:
        """`--dry-run`: the `plan` and its `config_hash`."""
        return self._launch(request, dry=True, yes=False)

    def launch(self, request: LaunchRequest, *, yes: bool = False) -> Json:
        """The finished run; for a `LoopRequest`, the status, with its runs' ids as `launched`."""
        result = self._launch(request, dry=False, yes=yes)
        if isinstance(request, LoopRequest):
            return {
                **experiment_status(self._site, request.experiment),
                "launched": [run["id"] for run in result["runs"]],
            }
        return result

    def _launch(self, request: LaunchRequest, *, dry: bool, yes: bool) -> Json:
        with admitted(self._site, request, SiteBoxes(self._site), dry=dry) as allowed:
            return self._route(allowed, dry=dry, yes=yes)

    def _route(self, request: LaunchRequest, *, dry: bool, yes: bool) -> Json:
        if (request.remote or request.box) and (result := launch_on_box(self._site, request, dry=dry, yes=yes)):
            return result
        hear_from_boxes(self._site, request.experiment, weights=not dry)
        if isinstance(request, LoopRequest):
            return launch_loop(self._site, request, dry=dry, yes=yes)
        return launch_run(self._site, request, dry=dry, yes=yes)

    def stop(self, run: str) -> Json:
        hear_from_boxes(self._site, run.partition("/")[0])
        _, found = named_run(self._site, run)
        if box := box_running(self._site, found):
            from monte_core.remote import watching

            watching.stop(self._site, box, found)
        else:
            recovery.stop(self._site, found)
        sync_or_warn(self._site, found.plan.experiment)
        history, found = named_run(self._site, found.name)
        return run_view(Pairing(self._site, history).standing, found)

    def list_recipes(self) -> list[Json]:
        return [
            {"name": name, "source": source, "summary": summary} for name, (_, source, summary) in ALGORITHMS.items()
        ]

    def show_recipe(self, name: str, *, trainer: str | None = None) -> Json:
        """Every setting with its default."""
        recipe = load_recipe(name)
        trainer = trainer or recipe.trainer or default_trainer(self._site, None)
        plugin: Trainer = self._site.registry.build("trainer", trainer)
        given = Recipe(algorithm=recipe.algorithm, settings=with_portable_types(recipe.settings or {}))
        return {"algorithm": recipe.algorithm, "trainer": trainer, "settings": plugin.resolve(given, None)}
