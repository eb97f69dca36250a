"""s3:// storage, on AWS or a compatible server, for a team's Vault or a promoted model.
It is `FsspecStorage` over s3fs."""

from collections.abc import Iterator

from monte_core.api import Plugin, hookimpl


@hookimpl
def monte_storage_backends() -> Iterator[Plugin]:
    yield Plugin(
        name="s3",
        summary="Amazon S3 or a compatible server",
        load=f"{__name__}.storage:S3",
        requires=("s3fs",),
        install="pip install s3fs",
    )
