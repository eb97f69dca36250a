"""The command. The SDK is imported only to serve, so that `--help` is quick."""

import asyncio
import os
from typing import Annotated

import typer

from monte_core import Workspace

app = typer.Typer()


@app.command(epilog="Example: monte mcp")
def mcp(as_json: Annotated[bool, typer.Option("--json", help="No effect: stdout is always JSON-RPC.")] = False) -> None:
    """Serve MCP on stdin and stdout. An agent can always read, and can launch only inside an envelope."""
    os.environ["OTEL_SDK_DISABLED"] = "true"
    from monte_plugin_mcp.server import serve

    asyncio.run(serve(Workspace().root))
