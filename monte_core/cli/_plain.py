"""Parsing without pydantic, which Typer imports to convert any value and which takes a third of `status`'s time."""

from typing import Any

from typer.core import TyperCommand


def skip_conversion(command: Any, ctx: Any) -> None:
    """Make a command pass its values on unconverted. Its parameters must all be switches or optional text."""
    for parameter in command.get_params(ctx):
        if getattr(parameter, "is_flag", False):
            parameter.default = False
        else:
            parameter.process_value = lambda ctx, value: value


class PlainCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        skip_conversion(self, ctx)
        return super().parse_args(ctx, args)
