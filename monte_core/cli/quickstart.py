"""`quickstart`."""

import typer

app = typer.Typer()
