"""How a function becomes a command: it gets a workspace, shared groups of flags and `--json`."""

import contextlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar, get_args

import attrs
import typer

from monte_core.cli._console import Terminal
from monte_core.cli._text import echo

F = TypeVar("F", bound=Callable[..., Any])

_JSON = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")],
)


@attrs.frozen
class Flags:
    """Marks a parameter that stands for all the flags of `read`, and receives what it returns."""

    read: Callable[..., Any]


def group(help: str, example: str) -> typer.Typer:
    return typer.Typer(help=help, epilog=f"\b\nExample: {example}", no_args_is_help=True, rich_markup_mode=None)


def command(
    app: typer.Typer, name: str | None = None, *, render: Callable[[Any], Iterable[str]], example: str, **settings: Any
) -> Callable[[F], F]:
    """The function's first parameter is the `Workspace`, or the part of it that its annotation names. One called
    `terminal` is its console.

    It returns the command's JSON, which `render` turns into lines for people.
    """

    def register(function: F) -> F:
        (_, workspace), *rest = inspect.signature(function).parameters.items()
        own = dict(rest)
        wants_terminal = own.pop("terminal", None) is not None
        groups = {
            key: (mark.read, inspect.signature(mark.read).parameters)
            for key, parameter in own.items()
            for mark in get_args(parameter.annotation)
            if isinstance(mark, Flags)
        }

        def invoke(as_json: bool, **values: Any) -> None:
            terminal = Terminal(as_json=as_json)
            for key, (read, flags) in groups.items():
                values[key] = read(**{flag: values.pop(flag) for flag in flags})
            try:
                # Whatever a plugin or a library prints must not reach the JSON.
                with contextlib.redirect_stdout(sys.stderr):
                    result = function(
                        workspace.annotation(console=terminal),
                        **values,
                        **({"terminal": terminal} if wants_terminal else {}),
                    )
            except KeyboardInterrupt as interrupt:
                raise typer.Abort from interrupt
            if as_json:
                print(json.dumps(result, indent=2 if sys.stdout.isatty() else None, allow_nan=False))
            elif lines := list(render(result)):
                echo("\n".join(lines))

        flat = [
            one for key, parameter in own.items() for one in (groups[key][1].values() if key in groups else [parameter])
        ]
        parameters = [*(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat), _JSON]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name, help=inspect.getdoc(function), epilog=f"\b\nExample: {example}", **settings)(invoke)
        return function

    return register
