"""`eval`, `train`, `loop`, `sweep` and `import`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from monte_core import views
from monte_core.api import Choice, EvalRequest, Json, LaunchRequest, LoopRequest, SweepRequest, TrainRequest
from monte_core.cli._command import Flags, Rendered, argument, command, no_lines, option
from monte_core.cli._console import Terminal
from monte_core.cli._flags import (
    CheckpointFlag,
    Concurrency,
    Experiment,
    Label,
    LaunchFlags,
    MeasureFlags,
    Push,
    ServingFlags,
    Yes,
    assignments,
    typed,
)
from monte_core.cli._following import with_next
from monte_core.cli._status_brief import status_lines
from monte_core.cli._text import next_line, short
from monte_core.workspace import Workspace

evaluating, training, looping, sweeping, importing = (typer.Typer() for _ in range(5))


class _RunByDefault(TyperCommand):
    """A command that ignores the word `run`, as in `monte eval run EXP`. No experiment may have that name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = {flag for option in self.params if not getattr(option, "is_flag", True) for flag in option.opts}
        for at, word in enumerate(args):
            if word == "run" and (at == 0 or args[at - 1] not in valued):
                return super().parse_args(ctx, args[:at] + args[at + 1 :])
        return super().parse_args(ctx, args)


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no share, such as 0.2 or 20%", param_hint="--mix") from None


def _values(text: str) -> list[Any]:
    """Split `--try`'s values at the commas. Written as JSON, a value may hold commas itself."""
    if isinstance(values := typed(f"[{text}]"), list):
        return values
    if "" in (words := [word.strip() for word in text.split(",")]):
        raise typer.BadParameter(f"{text!r} has an empty value", param_hint="--try")
    return list(map(typed, words))


def _chunk(
    recipe: Annotated[str, option("NAME|FILE", "sft, dpo, grpo, distill or a YAML file.")],
    source: Annotated[list[str], option("NAME[@N]", "A dataset or a training environment. Repeat it to mix several.")],
    steps: Annotated[int | None, option("N", "How many further steps.", min=1)] = None,
    epochs: Annotated[float | None, option("E", "In place of --steps: passes over the rows, such as 0.5.")] = None,
    mix: Annotated[list[str] | None, option("NAME=SHARE", "A source's share of the rows, as 0.2 or 20%.")] = None,
    from_base: Annotated[bool, typer.Option("--from-base", help="Start from the base model.")] = False,
    parent: Annotated[str | None, option("RUN/STEP", "Continue this checkpoint unchanged.")] = None,
    weights_from: Annotated[str | None, option("RUN/STEP", "Start a new stage from it.")] = None,
    trainer: Annotated[str | None, option("NAME", "The trainer; see monte plugins.")] = None,
    set_: Annotated[list[str] | None, option("K=V", "See monte recipe show.", "--set")] = None,
    launcher: Annotated[str | None, option("NAME", "process, docker, ray or slurm.")] = None,
    launcher_set: Annotated[list[str] | None, option("K=V", "One of its options.")] = None,
    drop_overlap: Annotated[bool, typer.Option("--drop-overlap", help="Leave out rows that are in an exam.")] = False,
) -> Json:
    if (steps is None) == (epochs is None):
        raise typer.BadParameter("give one of them", param_hint="'--steps' / '--epochs'")
    return {
        "recipe": recipe,
        "source": source,
        "steps": steps,
        "epochs": epochs,
        "mix": {name: _share(text) for name, text in assignments(mix, "--mix").items()},
        "from_base": from_base,
        "parent": parent,
        "weights_from": weights_from,
        "trainer": trainer,
        "settings": {key: typed(value) for key, value in assignments(set_, "--set").items()},
        "launcher": Choice(name=launcher, options=assignments(launcher_set, "--launcher-set")),
        "drop_overlap": drop_overlap,
    }


ChunkFlags = Annotated[Json, Flags(_chunk)]
Detach = Annotated[bool, typer.Option("--detach", help="After the confirm, run in the background.")]
Keep = Annotated[int | None, option("N", "Free superseded checkpoints as it goes, all but the N best.", min=1)]
Launched = views.Run | Rendered[views.Run] | Rendered[views.Preview] | Rendered[views.LoopStatus]


def _launch(
    workspace: Workspace, terminal: Terminal, kind: type[LaunchRequest], flags: Json, detach: bool, **fields: Any
) -> Launched:
    """Plan or launch. The console shows the plan and each run as they come, so little is left to render."""
    yes, dry_run = flags.pop("yes"), flags.pop("dry_run")
    request = kind(**flags, **fields)
    if dry_run:
        for_real = next_line(*(word for word in terminal.typed if word != "--dry-run"))
        return Rendered(workspace.plan(request), lambda _: ["dry run: nothing was launched", for_real])
    if detach:
        run = workspace.detach(request, yes=yes)
        name = f"{run['experiment']}/{'latest' if isinstance(request, LoopRequest) else short(run['id'])}"
        lines = ["It goes on in the background.", f"stop: monte stop {name}", next_line("logs", name, "--follow")]
        return Rendered(run, lambda _: lines)
    if isinstance(request, LoopRequest):
        return Rendered(workspace.launch(request, yes=yes), lambda status: ["", *status_lines(status)])
    return with_next(workspace, request.experiment, workspace.launch(request, yes=yes))


@command(evaluating, render=no_lines, example="monte eval tickets --claim", cls=_RunByDefault)
def evaluate(
    workspace: Workspace,
    terminal: Terminal,
    experiment: Experiment,
    *,
    checkpoint: CheckpointFlag = None,
    step: Annotated[int | None, option("N", "The checkpoint at this step; 0 is the base.", min=0)] = None,
    exam: Annotated[list[str] | None, option("ENV|dev|test", "Only this exam.")] = None,
    claim: Annotated[bool, typer.Option("--claim", help="Spend the one claim on the selected checkpoint.")] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Redo a claim whose machine or cohort is gone.")] = False,
    rebaseline: Annotated[bool, typer.Option("--rebaseline", help="Score the base model for a new cohort.")] = False,
    failures_as_wrong: Annotated[
        bool, typer.Option("--failures-as-wrong", help="Give a checkpoint's failed tasks the lowest reward.")
    ] = False,
    concurrency: Concurrency = None,
    model: Annotated[str | None, option("MODEL", "Refuse unless this is the frozen model.")] = None,
    measure: MeasureFlags,
    serving: ServingFlags,
    launch: LaunchFlags,
    detach: Detach = False,
) -> Launched:
    """Score the base model if its baseline is missing, else the newest checkpoint. `monte eval run` is the same."""
    return _launch(
        workspace,
        terminal,
        EvalRequest,
        launch,
        detach,
        experiment=experiment,
        checkpoint=checkpoint,
        step=step,
        exams=tuple(exam or ()),
        claim=claim,
        restart=restart,
        rebaseline=rebaseline,
        failures_as_wrong=failures_as_wrong,
        concurrency=concurrency,
        model=model,
        measure=measure,
        serving=serving,
    )


@command(
    training,
    render=no_lines,
    example="monte train tickets --recipe sft --source tickets-train --steps 20 --from-base",
    cls=_RunByDefault,
)
def train(
    workspace: Workspace,
    terminal: Terminal,
    experiment: Experiment,
    chunk: ChunkFlags,
    launch: LaunchFlags,
    detach: Detach = False,
) -> Launched:
    """Train one chunk. `monte train run` is the same."""
    return _launch(workspace, terminal, TrainRequest, launch, detach, experiment=experiment, **chunk)


@command(
    looping,
    render=no_lines,
    example="monte loop tickets --cycles 3 --recipe sft --source tickets-train --steps 20 --from-base",
)
def loop(
    workspace: Workspace,
    terminal: Terminal,
    experiment: Experiment,
    *,
    cycles: Annotated[int, option("K", "How many times to train and score.", min=1)],
    chunk: ChunkFlags,
    patience: Annotated[int | None, option("N", "Stop after N cycles with no new best dev score.", min=1)] = None,
    keep: Keep = None,
    concurrency: Concurrency = None,
    serving: ServingFlags,
    launch: LaunchFlags,
    detach: Detach = False,
) -> Launched:
    """Run a missing baseline, then cycles of one chunk and its eval. It never claims.

    After an interruption, the same command finishes the cycles that remain.
    """
    fields = {"cycles": cycles, "patience": patience, "keep": keep, "concurrency": concurrency, "serving": serving}
    return _launch(workspace, terminal, LoopRequest, launch, detach, experiment=experiment, **fields, **chunk)


@command(
    sweeping,
    render=no_lines,
    example="monte sweep tickets --try lr=1e-4,3e-4,1e-3 --cycles 3 "
    "--recipe sft --source tickets-train --steps 10 --from-base",
)
def sweep(
    workspace: Workspace,
    terminal: Terminal,
    experiment: Experiment,
    *,
    try_: Annotated[list[str], option("K=V1,V2,...", "Values of a setting. Repeat it for a grid.", "--try")],
    cycles: Annotated[int, option("N", "How many cycles the best trial gets.", min=1)],
    trials: Annotated[int | None, option("T", "Try only T seeded draws from the grid.", min=1)] = None,
    parallel: Annotated[int, option("N", "How many chunks to train at once, on Ray or Slurm.", min=1)] = 1,
    keep: Keep = None,
    chunk: ChunkFlags,
    concurrency: Concurrency = None,
    serving: ServingFlags,
    launch: LaunchFlags,
    detach: Detach = False,
) -> Launched:
    """Try settings by halving: each gets one cycle, and the best third go on to three times as many. It never claims.

    After an interruption, the same command finishes what remains.
    """
    grid = {key: _values(text) for key, text in assignments(try_, "--try").items()}
    if both := sorted(grid.keys() & chunk["settings"].keys()):
        raise typer.BadParameter(f"{both[0]} is given to --set as well", param_hint="--try")
    fields = {"grid": grid, "cycles": cycles, "trials": trials, "parallel": parallel, "keep": keep}
    fields |= {"concurrency": concurrency, "serving": serving}
    return _launch(workspace, terminal, SweepRequest, launch, detach, experiment=experiment, **fields, **chunk)


@command(importing, render=no_lines, example="monte import tickets outputs/lora --trained-on tickets-train")
def import_model(
    workspace: Workspace,
    experiment: Experiment,
    model: Annotated[str, argument("FOLDER|REPO[@REV]", "A whole model, or an adapter in PEFT's format.")],
    steps: Annotated[int | None, option("N", "How many steps it was trained for.", min=1)] = None,
    trained_on: Annotated[
        str | None, option("DATASET", "Its training rows, to check for overlap with the exams.")
    ] = None,
    label: Label = None,
    push: Push = False,
    yes: Yes = False,
) -> Launched:
    """Make a model that was trained elsewhere a checkpoint, to be scored, selected and claimed like any other."""
    run = workspace.import_model(experiment, model, steps=steps, trained_on=trained_on, label=label, push=push, yes=yes)
    return with_next(workspace, experiment, run)
