"""The one entry point that the CLI, MCP and notebooks share. Each module holds one part of `Workspace`."""
