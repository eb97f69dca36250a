"""`Workspace`: the one entry point of the CLI, MCP and notebooks, and the only place where features meet.

Each method imports what it needs, so that `monte status` pays for no other command.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from monte_core import api
from monte_core.api._arguments import checked
from monte_core.context import Context
from monte_core.ledger.files import stamp
from monte_core.printing import printed, printing
from monte_core.registry.settings import data_root, environment_settings

if TYPE_CHECKING:
    from monte_core import views
    from monte_core.evidence.history import Run
    from monte_core.hosting.host import RunHost
    from monte_core.launch.loop import LoopRuns
    from monte_core.launch.pipeline import Launched
    from monte_core.results.open_experiment import OpenExperiment

_Shelf = Literal["environments", "datasets"]
_Path = str | os.PathLike[str]


def _for_people(cls: type[Workspace]) -> type[Workspace]:
    """Make each public method check its arguments, and return a result that prints as its command's does."""
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and not name.startswith("_"):
            setattr(cls, name, printing(checked(method, f"Workspace.{name}")))
    return cls


def _text(path: _Path | None) -> str | None:
    return None if path is None else os.fspath(path)


def _choice(given: api.Choice | _Path | None) -> api.Choice:
    from monte_core.api._requests import as_choice

    return as_choice(given)


@_for_people
class Workspace:
    """monte on one data root.

    A method returns what its command prints with `--json`, or raises `monte_core.api.Refusal`. Printed, that result
    reads as the command's does. A plugin's name will do for a `Choice`, and one string for a list of them. A `run` is
    named `EXP/RUN`. With `yes`, the console is not asked to confirm.
    """

    def __init__(self, root: _Path | None = None, console: api.Console | None = None) -> None:
        """Open `root`, or else `MONTE_LOCAL` or `~/monte-data`. Nothing is read or written yet."""
        self._current, self._settings = Context(data_root(root), console or api.Console()), object()

    @property
    def _context(self) -> Context:
        """The context, made anew once a setting has changed, since a workspace may live for days."""
        if (settings := (stamp(self.root / "config.toml"), environment_settings())) != self._settings:
            self._current, self._settings = Context(self.root, self._current.console), settings
        return self._current

    @property
    def root(self) -> Path:
        """The data root."""
        return self._current.root

    # Environments and datasets

    def create_environment(self, name: str, *, format: str | None = None) -> views.NewEnvironment:
        """Write a template with example tasks and a grader into the current folder."""
        from monte_core.catalog.freezing import create_environment

        return create_environment(self._context, name, format)

    def add_environment(
        self,
        name: str,
        source: _Path,
        *,
        kind: Literal["eval", "training"] = "eval",
        grader: api.Choice | _Path | None = None,
        rows: api.Rows | None = None,
        format: str | None = None,
    ) -> views.Source:
        """Freeze a file, or a source that a format knows by name, as the next version of an environment."""
        from monte_core.catalog import added, freezing
        from monte_core.tables.reading import Reading

        context, grader, rows, reading = self._context, _choice(grader), rows or api.Rows(), Reading()
        manifest = freezing.add_environment(
            context, name, os.fspath(source), kind=kind, grader=grader, rows=rows, format_name=format, reading=reading
        )
        return added.announce_with_doubts(context, manifest, reading)

    def add_dataset(self, name: str, source: _Path, *, hub: bool = False, rows: api.Rows | None = None) -> views.Source:
        """Freeze a file, or with `hub` a Hugging Face dataset, as the next version of a dataset."""
        from monte_core.catalog import added, freezing
        from monte_core.tables.reading import Reading

        manifest = freezing.import_dataset(
            self._context, name, os.fspath(source), rows or api.Rows(), reading := Reading(), hub=hub
        )
        return added.announce_with_doubts(self._context, manifest, reading)

    def generate_dataset(
        self,
        name: str,
        prompts: _Path,
        *,
        teacher: _Path,
        samples: int | None = None,
        keep_best: str | None = None,
        min_reward: float | None = None,
        pairs: bool = False,
        allow_closed_weights: bool = False,
        rows: api.Rows | None = None,
        measure: api.Measure | None = None,
        serving: api.Choice | str | None = None,
        concurrency: int | None = None,
        yes: bool = False,
    ) -> views.GeneratedDataset:
        """Freeze a teacher's replies to prompts as a dataset. After an interruption, the same call goes on."""
        from monte_core.curation.generate import GenerateRequest, generate

        request = GenerateRequest(
            name=name,
            prompts=os.fspath(prompts),
            teacher=os.fspath(teacher),
            samples=samples,
            keep_best=keep_best,
            min_reward=min_reward,
            pairs=pairs,
            allow_closed_weights=allow_closed_weights,
            rows=rows or api.Rows(),
            measure=measure or api.Measure(),
            serving=_choice(serving),
            concurrency=concurrency,
        )
        with self._serving_host() as host:
            return generate(request, self._open, host, yes=yes)

    def check_dataset(
        self,
        name: str,
        *,
        experiment: str | None = None,
        exam: str | None = None,
        model: _Path | None = None,
        max_length: int | None = None,
        yes: bool = False,
    ) -> views.DatasetCheck:
        """List a dataset's conflicts, duplicates, rare labels, long rows, and answers that a grader marks wrong."""
        from monte_core.curation.check import check_dataset

        model = _text(model)
        with self._serving_host() as host:
            return check_dataset(
                name, self._open, host, experiment=experiment, exam=exam, model=model, max_length=max_length, yes=yes
            )

    def split(
        self,
        file: _Path,
        out: _Path,
        *,
        dev: int,
        test: int,
        stratify: str | None = None,
        seed: int = 0,
        rows: api.Rows | None = None,
    ) -> views.Split:
        """Split a file into train, dev and test files in the folder `out`, with no prompt in two of them."""
        from monte_core.tables.split import split_file
        from monte_core.tables.workbooks import announce_if_large

        source, folder = api.user_path(file), api.user_path(out)
        announce_if_large(source, self._context.console.say)
        rows, warn = rows or api.Rows(), self._context.console.warn
        return split_file(source, folder, dev=dev, test=test, stratify=stratify, seed=seed, rows=rows, warn=warn)

    def list_sources(self, shelf: _Shelf, *, stored: bool = False) -> list[views.Source]:
        """List the versions of environments or datasets that are here, or with `stored` those in the Vault."""
        from monte_core.catalog.inventory import list_versions

        return list_versions(self._context, shelf, in_vault=stored)

    def available_environments(self) -> list[views.AvailableEnvironment]:
        """List the sources that `add_environment` can take by name."""
        from monte_core.catalog.inventory import list_available

        return list_available(self._context)

    def show_source(self, shelf: _Shelf, name: str) -> views.Source:
        """Describe `NAME` or `NAME@N`, with the version before it."""
        from monte_core.catalog.inventory import show_version

        return show_version(self._context, shelf, name)

    def install_sources(self, shelf: _Shelf, name: str | None, *, force: bool = False) -> list[views.Source]:
        """Fetch one version from the Vault, or with None all of them. `force` replaces a copy that is here."""
        from monte_core.catalog.inventory import install_versions

        return install_versions(self._context, shelf, name, force=force)

    def delete_source(
        self, shelf: _Shelf, name: str, *, yes: bool = False, force: bool = False
    ) -> views.DeletedSources:
        """Delete `NAME@N`, or every version of `NAME`, here and in the Vault, unless something pins or uses it.

        `force` goes ahead despite a run that another machine has not ended.
        """
        from monte_core.catalog.inventory import delete_versions
        from monte_core.envelopes.stored import refuse_deleting

        return delete_versions(self._context, shelf, name, yes=yes, force=force, veto=refuse_deleting)

    def check_environment(self, name: str) -> views.EnvironmentCheck:
        """Try an environment's grader on each task's own reference and on a blank answer.

        Where the grader has a newer revision, it also counts the stored answers that this would grade differently.
        """
        from monte_core.catalog.inventory import check_environment
        from monte_core.ledger.manifests import Ref
        from monte_core.results.regrade import newer_revision

        report = check_environment(self._context, name)
        if newer := newer_revision(self._context, Ref("environments", report["name"], report["version"])):
            report["newer_revision"] = newer
        return report

    # Experiments

    def quickstart(
        self,
        file: _Path,
        *,
        name: str,
        model: _Path,
        dev: int | None = None,
        test: int | None = None,
        grader: api.Choice | _Path | None = None,
        rows: api.Rows | None = None,
        measure: api.Measure | None = None,
        serving: api.Choice | str | None = None,
        auto: bool = False,
        fair: bool = True,
        rivals: Mapping[str, Mapping[str, Any]] | None = None,
        must_beat: Sequence[str] = (),
        guards: Mapping[str, float] | None = None,
        metric: str | None = None,
        slices: Sequence[str] = (),
        general: bool = True,
        chat_template: _Path | None = None,
        reveal_sealed: bool = False,
        after: str | None = None,
    ) -> views.Quickstart:
        """Split a file, add `NAME-dev`, `NAME-test` and `NAME-train`, and init. A failure leaves none of them.

        With `auto`, the columns, the grader and the token limit are worked out from the file, unless they are given.
        `after` names the experiment of the round before, and only rows that no round has seen are sealed.
        """
        from monte_core.quickstart.steps import quickstart

        request = api.InitRequest(
            name=name,
            model=model,
            visible=[f"{name}-dev"],
            sealed=[f"{name}-test"],
            guards=guards or {},
            rivals=rivals or {},
            must_beat=must_beat,
            fair=f"{name}-train" if fair else None,
            metric=metric,
            slices=slices,
            general=general,
            chat_template=chat_template,
            reveal_sealed=reveal_sealed,
            after=after,
            measure=measure or api.Measure(),
            serving=serving,
        )
        grader, rows = _choice(grader), rows or api.Rows()
        return quickstart(
            self._context, os.fspath(file), request, dev=dev, test=test, grader=grader, rows=rows, auto=auto
        )

    def init(self, request: api.InitRequest) -> views.NewExperiment:
        """Freeze a model, its exams and the sampling as a new experiment."""
        from monte_core.forgetting.exam import start_experiment
        from monte_core.results.summaries import announce_experiment

        return announce_experiment(self._context, *start_experiment(self._context, request))

    def list_experiments(self) -> list[views.Experiment]:
        """Describe every experiment on this data root."""
        return [self.show_experiment(name) for name in self._context.ledger.names()]

    def show_experiment(self, name: str) -> views.Experiment:
        """Describe what an experiment froze."""
        from monte_core.results import open_experiment, summaries

        open_experiment.require_here(self._context, name)
        return summaries.experiment_view(self._context.ledger.with_rivals(name))

    def delete_experiment(self, name: str, *, yes: bool = False, force: bool = False) -> views.DeletedExperiment:
        """Delete an experiment with its runs and checkpoints, here and in the Vault. A spent claim stays on record.

        `force` goes ahead despite a run that another machine has not ended.
        """
        from monte_core.launch.recovery import delete_experiment
        from monte_core.results.open_experiment import require_here

        require_here(self._context, name)
        self._refuse_under_envelope(name, "a deletion")
        delete_experiment(self._context, name, yes=yes, force=force)
        return {"deleted": name}

    # Rivals

    def add_rivals(
        self,
        experiment: str,
        rivals: Mapping[str, Mapping[str, Any]] | None = None,
        *,
        fair: str | None = None,
        must_beat: bool = False,
        concurrency: int | None = None,
        serving: api.Choice | str | None = None,
        remote: bool = False,
        box: str | None = None,
        track: Sequence[str] = (),
        yes: bool = False,
    ) -> views.Run:
        """Add your own rivals, as `init` takes them, or the `fair` ones of a source, and score them.

        With `must_beat`, promotion needs all that are added. The run also scores whatever else the baseline lacks.
        A hosted rival's name with only `max_tokens` or `extra` scores it again, under a numbered name.
        """
        from monte_core.evaluation.rivals import RivalRequest
        from monte_core.rivals.adding import frozen_rivals

        how: api.Json = {"concurrency": concurrency, "remote": remote, "box": box, "track": tuple(track)}
        opened, for_box = self._open(experiment), remote or box is not None
        serving = _choice(serving)
        with frozen_rivals(
            opened, rivals or {}, fair, stack=serving.name, must_beat=must_beat, for_box=for_box
        ) as adds:
            return self.launch(RivalRequest(experiment=experiment, adds=adds, serving=serving, **how), yes=yes)

    def list_rivals(self, experiment: str) -> list[views.ListedRival]:
        """Describe an experiment's rivals, each with its dev score."""
        from monte_core.rivals.listing import list_rivals

        return list_rivals(self._open(experiment))

    def export_rival(self, experiment: str, name: str, *, dest: _Path) -> views.ExportedRival:
        """Save a fair rival to a new folder, with a README on how to use it."""
        from monte_core.rivals.listing import export_rival

        return export_rival(self._open(experiment), name, os.fspath(dest))

    # Launching

    def plan(self, request: api.LaunchRequest) -> views.Preview:
        """Return the plan that a launch would show, with its `config_hash`, and launch nothing."""
        return cast("views.Preview", self._launch(request, dry=True, yes=False))

    @overload
    def launch(self, request: api.LoopRequest, *, yes: bool = False) -> views.LoopStatus: ...  # type: ignore[overload-overlap]

    @overload
    def launch(self, request: api.LaunchRequest, *, yes: bool = False) -> views.Run: ...

    def launch(self, request: api.LaunchRequest, *, yes: bool = False) -> views.Run | views.LoopStatus:
        """Run an eval or a chunk and return the run; or a loop or a sweep, and return the status with its runs' ids."""
        from monte_core.results.status import experiment_status

        result = self._launch(request, dry=False, yes=yes)
        if not isinstance(request, api.LoopRequest):
            return cast("views.Run", result)
        launched = [run["id"] for run in cast("LoopRuns", result)["runs"]]
        return {**experiment_status(self._context, request.experiment), "launched": launched}

    def detach(self, request: api.LaunchRequest, *, yes: bool = False) -> views.Run:
        """Launch in a process that outlives this one, and return its first run as soon as that has started."""
        from monte_core.remote.background import start

        return start(self._context, request, "monte_core.cli._detached", yes=yes)

    def _launch(self, request: api.LaunchRequest, *, dry: bool, yes: bool) -> Launched:
        """Pass a request through any envelope, then launch it on a box or here."""
        from monte_core.dispatch import launch
        from monte_core.envelopes.gate import admitted

        with admitted(self._context, request, dry=dry) as allowed:
            if allowed.remote or allowed.box:
                from monte_core.remote.run import launch_on_box

                if result := launch_on_box(self._context, allowed, dry=dry, yes=yes):
                    return result
            self._fetch_results(allowed.experiment, weights=not dry)
            return launch(self._context, allowed, dry=dry, yes=yes)

    def import_model(
        self,
        experiment: str,
        model: _Path,
        *,
        steps: int | None = None,
        trained_on: str | None = None,
        label: str | None = None,
        push: bool = False,
        yes: bool = False,
    ) -> views.Run:
        """Make a checkpoint of a model or a PEFT adapter that was trained elsewhere, on the dataset `trained_on`."""
        from monte_core.training.import_plan import ImportRequest

        self._refuse_under_envelope(experiment, "an import")
        given: api.Json = {"steps": steps, "trained_on": trained_on, "label": label, "push": push}
        return self.launch(ImportRequest(experiment=experiment, model=os.fspath(model), **given), yes=yes)

    def stop(self, run: str) -> views.Run:
        """Stop a run, here or on a box, or end what a dead one left running."""
        from monte_core.boxes.records import box_running
        from monte_core.launch import recovery
        from monte_core.results.open_experiment import sync_or_warn

        opened, found = self._open_run(run)
        if box := box_running(self._context, found):
            from monte_core.remote.fetching import stop_on_box

            stop_on_box(self._context, box, found)
        else:
            recovery.stop(self._context, opened.history, found)
        sync_or_warn(self._context, opened.name)
        opened.refresh()
        return opened.view(opened.history.by_id[found.id])

    def list_recipes(self) -> list[views.RecipeSummary]:
        """List the training algorithms, each with the kind of source that it takes."""
        from monte_core.training.recipes import list_recipes

        return list_recipes()

    def show_recipe(self, name: _Path, *, trainer: str | None = None) -> views.Recipe:
        """Resolve an algorithm or a recipe file into every setting, with its default."""
        from monte_core.training.plan import show_recipe

        return show_recipe(self._context, os.fspath(name), trainer)

    # Results

    def status(self, experiment: str, *, last: int | None = None) -> views.Status:
        """Say where an experiment stands: baseline, cycles, selection, claim and the next command.

        With `last`, only so many of the newest runs, cycles and checkpoints are listed, which stays quick at any size.
        """
        from monte_core.results.status import experiment_status

        has_boxes = self._fetch_results(experiment)
        status = experiment_status(self._context, experiment, last)
        if has_boxes:
            from monte_core.boxes.records import warn_of_lost_runs

            warn_of_lost_runs(self._context, status["runs"])
        return status

    def overview(self) -> views.Overview:
        """Summarise every experiment, and every box that has not ended."""
        from monte_core.boxes.records import open_boxes
        from monte_core.results.status import LISTED, status_summary

        experiments = []
        for name in self._context.ledger.names():
            try:
                experiments.append(status_summary(self.status(name, last=LISTED)))
            except api.Refusal as refusal:
                # One damaged experiment must not hide the others, or a box that is billing.
                experiments.append({"experiment": name, "error": cast("views.Error", refusal.as_json())})
        return {"experiments": experiments, "boxes": [box.as_json() for box in open_boxes(self._context)]}

    def show(self, run: str) -> views.Run:
        """Describe one run, with its plan and scores, and of a chunk that was rewarded a sample of its rollouts."""
        from monte_core.results.training_rollouts import with_rollouts

        return with_rollouts(*self._open_run(run))

    def logs(self, run: str, *, follow: bool = False) -> Iterator[str]:
        """Yield a run's log in pieces; with `follow`, until the run ends. `EXP/latest` goes on through a loop."""
        from monte_core.evidence.naming import LATEST
        from monte_core.remote.following import follow_launch, one_log

        opened, found = self._open_run(run)
        if follow and run.endswith(f"/{LATEST}"):
            yield from follow_launch(opened, found)
        else:
            yield from one_log(opened, found, follow=follow)

    def diff(
        self, before: str | None, after: str, *, rival: str | None = None, slices: Sequence[str] = ()
    ) -> views.Diff:
        """List the tasks that the eval `after` won and lost against `before`, or else its baseline or a `rival`."""
        from monte_core.results.diff import diff_runs

        return diff_runs(*self._open_run(after), before, rival, slices)

    def regrade(self, run: str, *, grader: api.Choice | _Path | None = None, yes: bool = False) -> views.Regrade:
        """Grade a run's stored answers again, or by another `grader`, and list those that differ. No record changes."""
        from monte_core.results.other_grader import try_grader
        from monte_core.results.regrade import regrade_run

        if (grader := _choice(grader)) != api.Choice():
            return try_grader(*self._open_run(run), grader, yes=yes)
        return regrade_run(*self._open_run(run))

    def export(self, name: str, table: str = "runs") -> Iterator[api.Json]:
        """Return the rows of `runs`, `tasks` or `metrics`, for `EXP` or `EXP/RUN`. Every row has the same keys."""
        from monte_core.boxes.records import run_costs
        from monte_core.results.export import check_table, export_rows

        check_table(table)
        opened, only = self._open_run(name) if "/" in name else (self._open(name), None)
        runs = (only,) if only else opened.history.runs
        return export_rows(opened, runs, table, run_costs(self._context, runs) if table == "runs" else {})

    # Promotion

    def promote(self, experiment: str, *, confirm: str, dest: _Path, adapter: bool = False) -> views.Verification:
        """Write the claimed checkpoint and its evidence to a folder or URL. `confirm` repeats the experiment's name."""
        from monte_core.promotion.promote import promote, require_reachable

        self._refuse_under_envelope(experiment, "a promotion")
        require_reachable(self._context, dest := os.fspath(dest))
        self._fetch_results(experiment, weights=True)
        return promote(self._context, experiment, confirm, dest, adapter=adapter)

    def verify(self, folder: _Path) -> views.Verification:
        """Check a promoted folder's hashes and statistics, offline."""
        from monte_core.promotion.evidence_file import verify

        return verify(api.user_path(folder))

    # Models outside an experiment's runs

    def convert(
        self,
        folder: _Path,
        *,
        quant: str,
        dest: _Path,
        options: Mapping[str, Any] | None = None,
        serving: api.Choice | str | None = None,
    ) -> views.Verification:
        """Copy a promoted folder with a quantised file added, once both forms are scored on the visible exam."""
        from monte_core.deploying.convert import convert
        from monte_core.deploying.promoted import Promoted

        with self._serving_host() as host:
            promoted = Promoted.open(api.user_path(folder))
            return convert(promoted, {**(options or {}), "quant": quant}, os.fspath(dest), _choice(serving), host)

    def ask(
        self, name: _Path, text: str, *, checkpoint: str | None = None, serving: api.Choice | str | None = None
    ) -> views.Asked:
        """Return the replies of the base model and of a checkpoint. `name` is an experiment or a promoted folder."""
        from monte_core.deploying.ask import ask_once, find_panel

        with self._serving_host() as host:
            return ask_once(find_panel(os.fspath(name), self._open, checkpoint, _choice(serving), host), text, host)

    def ask_each(
        self,
        name: _Path,
        prompts: Iterable[str],
        *,
        checkpoint: str | None = None,
        serving: api.Choice | str | None = None,
    ) -> Iterator[views.Asked]:
        """Yield what `ask` returns for each prompt. The models stay loaded until the iterator ends or is closed."""
        from monte_core.deploying.ask import ask_each, find_panel

        with self._serving_host() as host:
            panel = find_panel(os.fspath(name), self._open, checkpoint, _choice(serving), host)
            with contextlib.closing(ask_each(panel, prompts, host)) as answers:
                yield from (printed(asked, "ask") for asked in answers)

    def predict(
        self,
        folder: _Path,
        file: _Path,
        *,
        out: _Path,
        rows: api.Rows | None = None,
        concurrency: int | None = None,
        serving: api.Choice | str | None = None,
    ) -> views.Predicted:
        """Write a promoted model's replies to a file of prompts. After an interruption, the same call goes on."""
        from monte_core.deploying.predict import predict
        from monte_core.deploying.promoted import Promoted

        with self._serving_host() as host:
            promoted = Promoted.open(api.user_path(folder))
            file, out = os.fspath(file), os.fspath(out)
            return predict(promoted, file, out, rows or api.Rows(), _choice(serving), concurrency, host)

    def compare(
        self,
        a: _Path,
        b: _Path,
        *,
        exam: _Path,
        require: str | None = None,
        markdown: _Path | None = None,
        metric: str | None = None,
        grader: api.Choice | _Path | None = None,
        rows: api.Rows | None = None,
        measure: api.Measure | None = None,
        serving: api.Choice | str | None = None,
        concurrency: int | None = None,
        yes: bool = False,
    ) -> views.Comparison:
        """Score two models on an environment or a file. Raises `api.GateNotMet` when B falls short of `require`."""
        from monte_core.deploying.compare import CompareRequest, compare

        request = CompareRequest(
            models=(os.fspath(a), os.fspath(b)),
            exam=os.fspath(exam),
            require=require,
            markdown=_text(markdown),
            metric=metric,
            grader=_choice(grader),
            rows=rows or api.Rows(),
            measure=measure or api.Measure(),
            serving=_choice(serving),
            concurrency=concurrency,
        )
        with self._serving_host() as host:
            return compare(request, host, yes=yes)

    # Sharing

    def sync(self, experiment: str | None = None) -> views.Synced:
        """Exchange records and sources with the Vault, for one experiment or for all."""
        from monte_core.sharing.transfers import sync

        self._fetch_results(experiment, weights=True)
        return sync(self._context, experiment)

    def push(self, experiment: str, *, checkpoint: str | None = None) -> views.Pushed:
        """Send one checkpoint to the Vault, or every admissible one here, with the records and any model folder."""
        from monte_core.sharing.transfers import push

        self._fetch_results(experiment, weights=True)
        return push(self._context, experiment, checkpoint)

    def pull(self, experiment: str, *, checkpoint: str | None = None) -> views.Pulled:
        """Fetch one checkpoint from the Vault, or every admissible one that it holds."""
        from monte_core.sharing.transfers import pull

        self._fetch_results(experiment, weights=True)
        return pull(self._context, experiment, checkpoint)

    def prune(self, experiment: str, *, yes: bool = False, vault: bool = False, force: bool = False) -> views.Pruned:
        """Remove local weights that the Vault holds and, once confirmed, those that nothing needs.

        With `vault`, those go from the Vault too, unless another machine has a run going and `force` is not given.
        """
        from monte_core.sharing.pruning import prune

        self._refuse_under_envelope(experiment, "pruning, which is a deletion")
        self._fetch_results(experiment, weights=True)
        return prune(self._context, experiment, yes=yes, vault=vault, force=force)

    def adopt(self, *, yes: bool = False) -> views.Adopted:
        """Let a data root that was copied or restored take the place of its original, which must be gone."""
        from monte_core.sharing.adopting import adopt

        return adopt(self._context, yes=yes)

    def fsck(self) -> views.Fsck:
        """Rehash everything in the data root and the Vault, and refuse with the name of whatever is damaged."""
        from monte_core.sharing.fsck import Fsck

        return Fsck(self._context).run()

    # Envelopes and agents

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
    ) -> views.Envelope:
        """Approve launches in advance. By default that covers the four algorithms and each source's newest version."""
        from monte_core.envelopes.approval import Asked, create_envelope

        asked = Asked(hours, runs, steps, spend, recipes, sources, allow_set, allow_own_data)
        return create_envelope(self._open(experiment), asked, yes=yes)

    def list_envelopes(self) -> list[views.EnvelopeSummary]:
        """List this data root's envelopes, oldest first, closed ones included."""
        from monte_core.envelopes.approval import list_envelopes

        return list_envelopes(self._context)

    def show_envelope(self, experiment: str) -> views.Envelope:
        """Describe an experiment's newest envelope, open or closed, with its runs and what it refused."""
        from monte_core.envelopes.approval import show_envelope

        self._fetch_results(experiment)
        return show_envelope(self._context, experiment)

    def close_envelope(self, experiment: str) -> views.Envelope:
        """Close an experiment's envelope. A launch in progress keeps its reservation and its deadline."""
        from monte_core.envelopes.approval import close_envelope

        close_envelope(self._context, experiment)
        return self.show_envelope(experiment)

    def agent_scope(self) -> dict[str, bool]:
        """Name the experiments that an agent may read, each with whether it has an open envelope."""
        from monte_core.envelopes.agent_scope import agent_scope

        return agent_scope(self._context)

    def add_agent_dataset(self, experiment: str, name: str, rows: Sequence[api.Json]) -> views.AgentDataset:
        """Add an agent's rows, under `allow_own_data`. The result does not show whether some are in a sealed exam."""
        from monte_core.envelopes.own_data import add_own_dataset

        return add_own_dataset(self._context, experiment, name, rows)

    def record_agent_refusal(self, experiment: str | None, action: str, refusal: api.Refusal) -> None:
        """Note a refusal in the experiment's open envelope, or in every open envelope if it has none."""
        from monte_core.envelopes.agent_scope import record_refusal

        record_refusal(self._context, experiment, action, refusal)

    # Boxes

    def box_types(self, provider: str | None = None) -> list[views.BoxType]:
        """List the machines that can be rented: those with capacity first, then by price."""
        from monte_core.boxes.cloud import list_types

        return list_types(self._context, provider)

    def box_up(
        self,
        name: str | None = None,
        *,
        yes: bool = False,
        provider: str | None = None,
        options: Mapping[str, Any] | None = None,
        type: str | None = None,
        region: str | None = None,
        idle_minutes: float | None = None,
        max_hours: float | None = None,
        folder: str | None = None,
        python: str | None = None,
        stacks: Sequence[str] = (),
        pass_env: Sequence[str] = (),
    ) -> views.BoxStatus:
        """Rent a box, install this monte on it and rehearse it. On a box that exists, finish or update the install."""
        self._require_ssh()
        from monte_core.remote import fleet

        terms: api.Json = {"type": type, "region": region, "idle_minutes": idle_minutes, "max_hours": max_hours}
        setup: api.Json = {"folder": folder, "python": python, "stacks": stacks, "pass_env": pass_env}
        request = fleet.BoxRequest(name=name, provider=provider, options=dict(options or {}), **terms, **setup)
        return fleet.up(self._context, request, yes=yes)

    def box_add(
        self,
        options: Mapping[str, Any],
        name: str | None = None,
        *,
        provider: str | None = None,
        folder: str | None = None,
        python: str | None = None,
        stacks: Sequence[str] = (),
        pass_env: Sequence[str] = (),
    ) -> views.BoxStatus:
        """Use a machine that you have, whose `host` is in `options`, and install this monte on it."""
        self._require_ssh()
        from monte_core.remote import fleet

        setup: api.Json = {"folder": folder, "python": python, "stacks": stacks, "pass_env": pass_env}
        return fleet.add(self._context, fleet.BoxRequest(name=name, provider=provider, options=dict(options), **setup))

    def box_status(self, name: str | None = None, *, ended: bool = False) -> list[views.BoxStatus]:
        """Ask each box, or one, for its state, runs and spend. `ended` includes those that ended long ago."""
        from monte_core.boxes.records import known_boxes

        if name is None and not known_boxes(self._context):
            return []
        self._require_ssh()
        from monte_core.remote import fleet

        return fleet.status(self._context, name, ended=ended)

    def box_down(self, name: str | None = None, *, force: bool = False) -> views.Box:
        """Fetch a box's results, then end it, or forget one that you added. `force` accepts losing work."""
        self._require_ssh()
        from monte_core.remote import fleet

        return fleet.down(self._context, name, force=force)

    def box_ssh(self, words: Sequence[str] = ()) -> list[str]:
        """Return the command line that opens a shell on a box, or runs `words` there. The first may name the box."""
        self._require_ssh()
        from monte_core.remote import fleet

        return fleet.ssh_command(self._context, words)

    # This machine

    def config(self) -> views.Config:
        """Return each setting, and where its value comes from."""
        from monte_core.machine import config

        return config(self._context)

    def set_config(self, key: str, value: _Path | float | Sequence[str] | None) -> views.Config:
        """Store a setting. An empty value restores the default."""
        from monte_core.machine import set_config

        return set_config(self._context, key, value)

    def plugins(self) -> list[views.PluginRow]:
        """List every installed plugin, with the reason when it is not ready."""
        return self._context.registry.describe()

    def doctor(
        self, *, run: bool = False, trainer: str | None = None, launcher: api.Choice | str | None = None
    ) -> views.Doctor:
        """Say what works on this machine, and give the fix for the rest.

        `run` adds a `rehearsal` of each ready plugin, whose failures are returned and not raised. Naming a `trainer`
        or a `launcher` implies it, and tries only that one of its kind.
        """
        from monte_core.machine import doctor

        report, launcher = doctor(self._context), _choice(launcher)
        if run or trainer or launcher != api.Choice():
            from monte_core.rehearsal.run import rehearse

            return rehearse(self._context, report, trainer, launcher)
        return report

    def install_stack(self, name: str, *, python: _Path | None = None) -> views.Stack:
        """Install a plugin's own runtime into the data root, perhaps with another `python`."""
        from monte_core.machine import install_stack

        return install_stack(self._context, name, _text(python))

    def list_stacks(self) -> list[views.Stack]:
        """List the runtimes that are installed."""
        from monte_core.machine import list_stacks

        return list_stacks(self._context)

    def remove_stack(self, name: str) -> views.RemovedStack:
        """Delete an installed runtime."""
        from monte_core.machine import remove_stack

        return remove_stack(self._context, name)

    # What the methods share

    def _open(self, experiment: str) -> OpenExperiment:
        from monte_core.results.open_experiment import OpenExperiment

        self._fetch_results(experiment)
        return OpenExperiment(self._context, experiment)

    def _open_run(self, run: str) -> tuple[OpenExperiment, Run]:
        from monte_core.evidence.naming import find_run, split_run_name

        experiment, name = split_run_name(run)
        return (opened := self._open(experiment)), find_run(opened.history, name)

    def _fetch_results(self, experiment: str | None, *, weights: bool = False) -> bool:
        """Collect what boxes still hold of an experiment, and return whether this data root has ever had a box."""
        if has_boxes := (self.root / "boxes").exists():
            from monte_core.boxes.records import pending_boxes

            for box in pending_boxes(self._context, experiment):
                from monte_core.remote.fetching import fetch_or_warn

                fetch_or_warn(self._context, box, weights=weights)
        return has_boxes

    @contextlib.contextmanager
    def _serving_host(self) -> Iterator[RunHost]:
        from monte_core.hosting.host import serving_host
        from monte_core.launch.signals import interruptible

        with interruptible(), serving_host(self._context) as host:
            yield host

    def _refuse_under_envelope(self, experiment: str, what: str) -> None:
        from monte_core.envelopes.stored import refuse_under_envelope

        refuse_under_envelope(self._context, experiment, what)

    def _require_ssh(self) -> None:
        from monte_core.boxes.cloud import require_ssh

        require_ssh("E_BOX")
