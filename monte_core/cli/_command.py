"""How a function becomes a command: it gets a workspace, shared groups of flags and `--json`."""

import contextlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Concatenate, Generic, ParamSpec, TypeVar, get_args

import attrs
import typer

from monte_core.cli._console import Terminal
from monte_core.cli._text import echo
from monte_core.workspace import Workspace

P = ParamSpec("P")
R = TypeVar("R")

_JSON = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
_SHARED = (
    inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON),
    inspect.Parameter("click_context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
)


@attrs.frozen
class Flags:
    """Marks a parameter that stands for all the flags of `read`, and receives what it returns."""

    read: Callable[..., Any]


@attrs.frozen
class Rendered(Generic[R]):
    """A result with its own renderer, for a command whose flags choose between kinds of result."""

    result: R
    render: Callable[[R], Iterable[str]]


Command = Callable[Concatenate[Workspace, P], R | Rendered[Any]]


def option(metavar: str, help: str, *names: str, **limits: Any) -> Any:
    """Describe a flag that takes a value. Without `names`, it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=help, **limits)


def argument(metavar: str, help: str, **settings: Any) -> Any:
    return typer.Argument(metavar=metavar, help=help, **settings)


def no_lines(result: object) -> list[str]:
    """The renderer of a command that has printed as it went."""
    return []


def group(help: str, example: str) -> typer.Typer:
    return typer.Typer(help=help, epilog=f"\b\nExample: {example}", no_args_is_help=True, rich_markup_mode=None)


def command(
    app: typer.Typer, name: str | None = None, *, render: Callable[[R], Iterable[str]], example: str, **settings: Any
) -> Callable[[Command[P, R]], Command[P, R]]:
    """Register a function as a command. It returns the command's JSON, which `render` turns into lines for people.

    Its first parameter gets the `Workspace`, and one called `terminal` gets the console. The others are its flags.
    """

    def register(function: Command[P, R]) -> Command[P, R]:
        own = dict(list(inspect.signature(function).parameters.items())[1:])
        wants_terminal = own.pop("terminal", None) is not None
        groups = {
            key: (mark.read, inspect.signature(mark.read).parameters)
            for key, parameter in own.items()
            for mark in get_args(parameter.annotation)
            if isinstance(mark, Flags)
        }

        def invoke(click_context: typer.Context, as_json: bool, **values: Any) -> None:
            terminal = Terminal(as_json=as_json, typed=click_context.obj)
            for key, (read, flags) in groups.items():
                values[key] = read(**{flag: values.pop(flag) for flag in flags})
            if wants_terminal:
                values["terminal"] = terminal
            call: Callable[..., R | Rendered[Any]] = function
            try:
                # Whatever a plugin or a library prints must not reach the JSON.
                with contextlib.redirect_stdout(sys.stderr):
                    result = call(Workspace(console=terminal), **values)
            except KeyboardInterrupt as interrupt:
                raise typer.Abort from interrupt
            shown = result if isinstance(result, Rendered) else Rendered(result, render)
            if as_json:
                print(json.dumps(shown.result, indent=2 if sys.stdout.isatty() else None, allow_nan=False))
            elif lines := list(shown.render(shown.result)):
                echo("\n".join(lines))

        flat = [
            one for key, parameter in own.items() for one in (groups[key][1].values() if key in groups else [parameter])
        ]
        parameters = [*(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat), *_SHARED]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name, help=inspect.getdoc(function), epilog=f"\b\nExample: {example}", **settings)(invoke)
        return function

    return register
