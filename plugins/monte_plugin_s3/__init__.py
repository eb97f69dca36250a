"""s3:// storage, on AWS or a compatible server."""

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
