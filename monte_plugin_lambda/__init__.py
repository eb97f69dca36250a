"""GPU boxes from Lambda Cloud."""

import os
from collections.abc import Iterator

from monte_core.api import Plugin, hookimpl


@hookimpl
def monte_box_providers() -> Iterator[Plugin]:
    yield Plugin(
        name="lambda",
        summary="GPU machines rented from Lambda Cloud",
        load=f"{__name__}.provider:LambdaCloud",
        requires=("paramiko",),
        install="pip install 'monte[box]'",
        missing=lambda: None if os.environ.get("LAMBDA_API_KEY") else "LAMBDA_API_KEY is not set",
        preference=lambda: 1,
    )
