"""The root command. Each subcommand is imported only when it is the one that was typed."""

import contextlib
import pkgutil
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from monte_core.api import Refusal, nearest
from monte_core.cli._plain import skip_conversion
from monte_core.cli._text import echo

if TYPE_CHECKING:
    from monte_core.registry.plugins import Registry

# name: (where it is under monte_core.cli, what `monte --help` says of it)
COMMANDS = {
    "quickstart": ("quickstart:app", "Go from one file to an experiment"),
    "env": ("sources:environments", "Add and manage environments: tasks with a grader"),
    "dataset": ("sources:datasets", "Add, generate, check and manage training data"),
    "experiment": ("experiment:app", "Freeze a measurement, or list, show and delete experiments"),
    "rival": ("rival:app", "Add, list and save the alternatives that training is compared with"),
    "eval": ("launch:evaluating", "Score the base model or a checkpoint, or make the claim"),
    "train": ("launch:training", "Train one chunk"),
    "loop": ("launch:looping", "Run the baseline, then cycles of training and scoring"),
    "sweep": ("launch:sweeping", "Try several settings, and give the best of them more cycles"),
    "import": ("launch:importing", "Make a checkpoint of a model or an adapter that was trained elsewhere"),
    "status": ("status:app", "Show where an experiment stands"),
    "show": ("runs:showing", "Show one run"),
    "logs": ("runs:logging", "Print a run's log"),
    "stop": ("runs:stopping", "Stop a run"),
    "diff": ("runs:diffing", "List the tasks won and lost between two evals"),
    "export": ("export:app", "Write runs, per-task results or training metrics as CSV or JSONL"),
    "regrade": ("runs:regrading", "Grade a run's stored answers again"),
    "promote": ("promote:promoting", "Export the claimed checkpoint with its evidence"),
    "verify": ("promote:verifying", "Check a promoted folder offline"),
    "convert": ("promote:converting", "Quantise a promoted model, and score what that costs"),
    "ask": ("deploy:asking", "Show the base model's and a checkpoint's replies side by side"),
    "predict": ("deploy:predicting", "Answer a file of new prompts with a promoted model"),
    "compare": ("deploy:comparing", "Score two models on one exam, as a gate for CI"),
    "recipe": ("recipe:app", "List and show training recipes"),
    "sync": ("sharing:syncing", "Exchange records with the Vault"),
    "push": ("sharing:pushing", "Send weights to the Vault"),
    "pull": ("sharing:pulling", "Fetch weights from the Vault"),
    "prune": ("sharing:pruning", "Free local weights"),
    "adopt": ("sharing:adopting", "Carry on in a data root that was copied or restored"),
    "fsck": ("sharing:checking", "Rehash everything and name what is damaged"),
    "box": ("box:app", "Rent or add the machines that --remote runs on"),
    "envelope": ("envelope:app", "Approve in advance what an agent or a script may launch"),
    "stack": ("machine:stacks", "Install runtimes such as NeMo Gym and llama.cpp"),
    "config": ("machine:config", "Show or change settings"),
    "plugins": ("machine:plugins", "List what is installed"),
    "doctor": ("machine:doctor", "Show what works on this machine, and how to fix the rest"),
}


class _Root(TyperGroup):
    @cached_property
    def _registry(self) -> "Registry":
        from monte_core.registry.plugins import Registry
        from monte_core.registry.settings import data_root, load_settings

        # Help must work even when the settings are broken.
        with contextlib.suppress(Refusal, OSError):
            return Registry(load_settings(data_root()).disable_plugins)
        return Registry()

    @cached_property
    def _summaries(self) -> dict[str, str]:
        for broken in self._registry.broken:
            echo(f"warning: the plugin {broken.distribution} ({broken.name}) {broken.reason}", sys.stderr)
        for entry in self._registry.of_kind("command"):
            if entry.plugin.name in COMMANDS:
                echo(f"warning: the plugin {entry.distribution} cannot replace monte {entry.plugin.name}", sys.stderr)
        added = {entry.plugin.name: entry.plugin.summary for entry in self._registry.of_kind("command")}
        return added | {name: summary for name, (_, summary) in COMMANDS.items()}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        skip_conversion(self, ctx)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self._summaries)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in COMMANDS:
            loaded = pkgutil.resolve_name(f"monte_core.cli.{COMMANDS[cmd_name][0]}")
        elif cmd_name in self._summaries:
            loaded = self._registry.command(cmd_name)
        elif ctx.resilient_parsing:
            return None
        else:
            ctx.fail(f"No such command {cmd_name!r}; {nearest(cmd_name, self._summaries)}")
        if not isinstance(loaded, typer.Typer):
            function, loaded = loaded, typer.Typer()
            loaded.command()(function)
        loaded.rich_markup_mode, loaded._add_completion = None, False
        command = typer.main.get_command(loaded)
        command.name = cmd_name
        return command

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        # Completing a name must not import every command, or fail on one whose extra is absent.
        stand_ins = [typer.core.TyperCommand(name=name, help=summary) for name, summary in self._summaries.items()]
        ctx.command = TyperGroup(commands=stand_ins, params=self.params)
        return ctx.command.shell_complete(ctx, incomplete)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"monte {version('monte')}")
        raise typer.Exit


_HELP_FLAGS = {"help_option_names": ["-h", "--help"]}
app = typer.Typer(cls=_Root, rich_markup_mode=None, no_args_is_help=True, context_settings=_HELP_FLAGS)


@app.callback(epilog="Example: monte demo")
def _monte(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out, honestly, whether post-training made a model better at your task."""
