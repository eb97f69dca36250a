"""Every monte command imports this module, so it holds only hooks."""

from collections.abc import Iterator

from monte_core.api import Plugin, hookimpl


@hookimpl
def monte_graders() -> Iterator[Plugin]:
    yield Plugin(name="keywords", summary="The share of the answer's keywords used", load=f"{__name__}.keywords:grade")


@hookimpl
def monte_storage_backends() -> Iterator[Plugin]:
    yield Plugin(
        name="sqlite", summary="A whole Vault in one SQLite file", load=f"{__name__}.sqlite:Sqlite", local=True
    )
