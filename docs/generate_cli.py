"""Prints docs/cli.md from the CLI's own help: `make docs`."""

from collections.abc import Iterator
from typing import Any

import typer

from monte_core.cli._app import app


def commands() -> Iterator[tuple[str, Any, Any]]:
    """Each command and group, with its full name and its context."""

    def walk(name: str, command: Any, parent: Any) -> Iterator[tuple[str, Any, Any]]:
        context = command.context_class(
            command, info_name=name, parent=parent, terminal_width=110, max_content_width=110
        )
        yield context.command_path, command, context
        for child in command.list_commands(context) if hasattr(command, "list_commands") else ():
            yield from walk(child, command.get_command(context, child), context)

    return walk("monte", typer.main.get_command(app), None)


def page() -> str:
    sections = [f"## {name}\n\n```text\n{command.get_help(context)}\n```\n" for name, command, context in commands()]
    return "\n".join(["# CLI reference\n\nGenerated from the CLI by `make docs`.\n", *sections])


if __name__ == "__main__":
    print(page(), end="")
