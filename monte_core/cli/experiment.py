"""`experiment`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from monte_core import views
from monte_core.api import InitRequest
from monte_core.cli._command import argument, command, group, option
from monte_core.cli._describe import Row, fit_rows, left_out_rows, rival_in_words
from monte_core.cli._flags import (
    After,
    ChatTemplate,
    ComparisonFlags,
    Experiment,
    FairFlag,
    Force,
    MeasureFlags,
    RevealSealed,
    ServingFlags,
    Yes,
)
from monte_core.cli._text import METRICS, count, next_line, pairs, suggested, table
from monte_core.workspace import Workspace

app = group("Freeze a measurement, or list, show and delete experiments.", "monte experiment list")

PURPOSES = {
    "dev": "scores each checkpoint, to select the best",
    "test": "sealed until the claim: the best checkpoint's one score",
}


def frozen_lines(experiment: views.Experiment) -> Iterator[str]:
    """List what an experiment froze. Its first visible exam is dev, and its first sealed one the test."""
    rows: list[Row] = [("base model", experiment["model_label"])]
    firsts = {"visible": "dev", "sealed": "test"}
    for exam in experiment["exams"]:
        role = firsts.pop(exam["role"], "also" if exam["role"] == "visible" else exam["role"])
        power = (
            f"margin {exam['margin']:g}"
            if exam["margin"]
            else f"can detect a gain of about {exam['detectable_effect']:.3f}"
        )
        if exam["general"] and not exam["margin"]:
            power = "shows forgetting and decides nothing"
        elif exam["metric"] != "reward":
            power += f" in {METRICS[exam['metric']]}"
        own = pairs({key: value for key, value in exam["sampling"].items() if experiment["sampling"].get(key) != value})
        rows.append((role, f"{exam['name']}  {count(exam['tasks'], 'task')}, grader {exam['grader']}, {power}  {own}"))
    if experiment["rivals"]:
        rows.append(("rivals", "the alternatives to training, with which each checkpoint is compared:"))
    for rival in experiment["rivals"]:
        required = " (must beat)" if rival["name"] in experiment["must_beat"] else ""
        rows.append(("", f"{rival['name']}{required}  {rival_in_words(rival)}"))
    rows += fit_rows(rival["fit"] for rival in experiment["rivals"] if rival["fit"])
    rows += left_out_rows(experiment["left_out"])
    if experiment["slices"]:
        rows.append(("slices", f"{', '.join(experiment['slices'])}  (exploratory)"))
    sampling = {**experiment["sampling"], "repeats": experiment["repeats"], "seed": experiment["seed"]}
    rows.append(("sampling", pairs(sampling)))
    if serving := experiment["serving"]:
        rows.append(("serving", f"{serving['name']}  {pairs(serving['options'])}"))
    if experiment["allow_other_grader"]:
        rows.append(("graders", "training may use another grader"))
    rows += [("note", note) for note in experiment["notes"]]
    yield from table(rows, "  ")


def init_lines(experiment: views.NewExperiment) -> list[str]:
    return [
        f"The experiment {experiment['name']} is ready, and what it measures is frozen.",
        *table(PURPOSES.items(), "  "),
        "",
        *frozen_lines(experiment),
        suggested(experiment["next"]),
    ]


def _experiment_lines(experiment: views.Experiment) -> list[str]:
    opening = f"The experiment {experiment['name']} froze what it measures on {experiment['created'][:10]}."
    return [opening, *frozen_lines(experiment), next_line("status", experiment["name"])]


@command(
    app,
    "init",
    render=init_lines,
    example="monte experiment init tickets --model ./model --visible tickets-dev --sealed tickets-test",
)
def init(
    workspace: Workspace,
    name: Annotated[str, argument("NAME", "A name for the experiment.")],
    *,
    model: Annotated[str, option("REPO[@REV]|FOLDER", "The base model.")],
    visible: Annotated[list[str], option("ENV", "The first one decides.", "--visible", "--dev")],
    sealed: Annotated[list[str], option("ENV", "The first one is the claim.", "--sealed", "--test")],
    after: After = None,
    chat_template: ChatTemplate = None,
    fair: FairFlag = None,
    comparison: ComparisonFlags,
    general: Annotated[
        bool, typer.Option("--general", help="Also report on the bundled exam of general knowledge.")
    ] = False,
    allow_other_grader: Annotated[
        bool, typer.Option("--allow-other-grader", help="Let training use a grader that the exams do not.")
    ] = False,
    reveal_sealed: RevealSealed = False,
    measure: MeasureFlags,
    serving: ServingFlags,
) -> views.NewExperiment:
    """Freeze the base model, the exams and the sampling. It downloads no weights."""
    request = InitRequest(
        name=name,
        model=model,
        visible=visible,
        sealed=sealed,
        chat_template=chat_template,
        fair=fair,
        general=general,
        **comparison,
        allow_other_grader=allow_other_grader,
        reveal_sealed=reveal_sealed,
        after=after,
        measure=measure,
        serving=serving,
    )
    return workspace.init(request)


def _list_lines(experiments: list[views.Experiment]) -> list[str]:
    rows = [(one["name"], one["model_label"], ", ".join(exam["name"] for exam in one["exams"])) for one in experiments]
    listed = table([("NAME", "MODEL", "EXAMS"), *rows]) if rows else []
    following = next_line("status") if rows else next_line("quickstart", "--help")
    return [f"This machine has {count(len(rows), 'experiment')}.", *listed, following]


@command(app, "list", render=_list_lines, example="monte experiment list")
def list_experiments(workspace: Workspace) -> list[views.Experiment]:
    """List the experiments on this machine."""
    return workspace.list_experiments()


@command(app, "show", render=_experiment_lines, example="monte experiment show tickets")
def show(workspace: Workspace, experiment: Experiment) -> views.Experiment:
    """Show what an experiment froze."""
    return workspace.show_experiment(experiment)


def _deleted_lines(result: views.DeletedExperiment) -> list[str]:
    return [f"Deleted the experiment {result['deleted']}.", next_line("status")]


@command(app, "delete", render=_deleted_lines, example="monte experiment delete tickets")
def delete(
    workspace: Workspace, experiment: Experiment, yes: Yes = False, force: Force = False
) -> views.DeletedExperiment:
    """Delete an experiment here and in the Vault. Its claim still counts against its sealed prompts."""
    return workspace.delete_experiment(experiment, yes=yes, force=force)
