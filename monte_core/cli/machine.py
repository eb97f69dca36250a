"""`config`, `plugins`, `doctor` and `stack`."""

from collections.abc import Iterator
from typing import Annotated, Literal

import typer

from monte_core import views
from monte_core.api import Choice, Refusal
from monte_core.cli._command import argument, command, group, option
from monte_core.cli._console import Terminal
from monte_core.cli._failed import FailedResult
from monte_core.cli._flags import assignments
from monte_core.cli._text import count, echo, next_line, table
from monte_core.workspace import Workspace

config, plugins, doctor = typer.Typer(), typer.Typer(), typer.Typer()
stacks = group("Install runtimes that pip does not provide.", "monte stack install gym")

Stack = Annotated[str, argument("NAME", "Such as gym or llama-cpp.")]


def _config_lines(settings: views.Config) -> list[str]:
    def shown(value: object) -> object:
        return (",".join(value) if isinstance(value, list) else value) or ("0" if value == 0 else "-")

    rows = [(key, shown(settings.get(key)), f"({origin})") for key, origin in settings["origins"].items()]
    listed = table([("root", settings["root"], "(MONTE_LOCAL)"), *rows])
    return ["These settings are in force, each with where it comes from.", *listed, next_line("doctor")]


@command(config, render=_config_lines, example="monte config set vault s3://my-bucket/monte")
def configure(
    workspace: Workspace,
    action: Annotated[Literal["set"] | None, argument("set", "Store a setting.")] = None,
    key: Annotated[str | None, argument("KEY", "The setting.")] = None,
    value: Annotated[str | None, argument("VALUE", "An empty one restores the default.")] = None,
) -> views.Config:
    """Show the settings and where each comes from, or store one in config.toml."""
    if action is None:
        return workspace.config()
    if key is None or value is None:
        raise typer.BadParameter("set takes a KEY and a VALUE")
    return workspace.set_config(key, value)


def _plugin_lines(found: list[views.PluginRow]) -> list[str]:
    rows = [
        (
            one["kind"],
            one["name"],
            one["distribution"],
            "yes" if one["ready"] else "no",
            one["reason"] or one["summary"],
        )
        for one in found
    ]
    opening = f"{sum(one['ready'] for one in found)} of {count(len(found), 'plugin')} can be used here."
    return [opening, *table([("KIND", "NAME", "DISTRIBUTION", "READY", "NOTE"), *rows]), next_line("doctor")]


@command(plugins, render=_plugin_lines, example="monte plugins")
def list_plugins(workspace: Workspace) -> list[views.PluginRow]:
    """List the installed plugins, and what each one that is not ready needs."""
    return workspace.plugins()


def _doctor_lines(report: views.Doctor) -> Iterator[str]:
    checks = [*report["checks"], *report.get("rehearsal", ())]
    faults = [one["name"] for one in checks if not one["ok"]]
    yield f"To be fixed: {', '.join(faults)}." if faults else f"This machine passes {count(len(checks), 'check')}."
    rows = [
        ("ok" if one["ok"] else "FIX", one["name"], one["detail"] + ("" if one["ok"] else f" ({one['fix']})"))
        for one in report["checks"]
    ]
    for one in report["plugins"]:
        rows.append(("ok" if one["ready"] else "--", f"{one['kind']} {one['name']}", one["summary"]))
        if not one["ready"]:
            rows.append(("", "", f"not ready: {one['reason']}"))
    yield from table(rows)
    if "rehearsal" in report:
        yield "\nrehearsal:" if report["rehearsal"] else "\nnothing here could be rehearsed"
        tried = [
            ("ok" if one["ok"] else "FAILED", one["name"], f"{one['seconds']:.0f} s; {one['detail']}")
            for one in report["rehearsal"]
        ]
        yield from table([*tried, *(("not run", one["name"], one["reason"]) for one in report["not_run"])])
    if faults:
        yield from ("\nAfter the fixes, check again.", next_line("doctor", *["--run"] * ("rehearsal" in report)))
    else:
        yield next_line("quickstart", "--help") if "rehearsal" in report else next_line("doctor", "--run")


@command(doctor, render=_doctor_lines, example="monte doctor --run")
def diagnose(
    workspace: Workspace,
    terminal: Terminal,
    run: Annotated[bool, typer.Option("--run", help="Also take a tiny model from a baseline to a promotion.")] = False,
    trainer: Annotated[str | None, option("NAME", "Rehearse only this trainer.")] = None,
    launcher: Annotated[str | None, option("NAME", "Rehearse only this launcher, such as docker or slurm.")] = None,
    launcher_set: Annotated[list[str] | None, option("K=V", "One of its options.")] = None,
) -> views.Doctor:
    """Show what works on this machine, and the command that fixes the rest."""
    chosen = Choice(name=launcher, options=assignments(launcher_set, "--launcher-set"))
    report = workspace.doctor(run=run, trainer=trainer, launcher=chosen)
    if failed := [one["name"] for one in report.get("rehearsal", ()) if not one["ok"]]:
        if not terminal.as_json:
            echo("\n".join(_doctor_lines(report)), terminal.out)
        cause = f"the rehearsal failed for {', '.join(failed)}"
        raise FailedResult(Refusal("E_VERIFICATION", cause, "correct the cause, or report this output"), dict(report))
    return report


def _installed_lines(stack: views.Stack) -> list[str]:
    return [f"Installed {stack['name']} in {stack['path']}", next_line("doctor")]


@command(stacks, "install", render=_installed_lines, example="monte stack install gym")
def install(
    workspace: Workspace,
    name: Stack,
    python: Annotated[str | None, option("PATH", "The interpreter to build it on.")] = None,
) -> views.Stack:
    """Install a stack under the data root."""
    return workspace.install_stack(name, python=python)


def _stack_lines(found: list[views.Stack]) -> list[str]:
    listed = table((one["name"], one["path"]) for one in found)
    return [f"This data root has {count(len(found), 'stack')} installed.", *listed, next_line("doctor")]


@command(stacks, "list", render=_stack_lines, example="monte stack list")
def list_stacks(workspace: Workspace) -> list[views.Stack]:
    """List the installed stacks."""
    return workspace.list_stacks()


def _removed_lines(result: views.RemovedStack) -> list[str]:
    return [f"Removed {result['removed']}.", next_line("stack", "list")]


@command(stacks, "remove", render=_removed_lines, example="monte stack remove gym")
def remove(workspace: Workspace, name: Stack) -> views.RemovedStack:
    """Remove an installed stack."""
    return workspace.remove_stack(name)
