"""`monte mcp`: the workspace as tools for an agent."""

from collections.abc import Iterator

from monte_core.api import Plugin, hookimpl


@hookimpl
def monte_commands() -> Iterator[Plugin]:
    yield Plugin(
        name="mcp",
        summary="Serve monte to an agent over MCP",
        load=f"{__name__}.command:app",
        requires=("mcp",),
        install="pip install 'monte[mcp]'",
    )
