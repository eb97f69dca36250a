"""S3 as storage. Credentials, region and endpoint come from botocore's own settings, such as `AWS_ENDPOINT_URL`."""

import math
from typing import Any

import s3fs
from botocore.exceptions import NoCredentialsError

from monte_core.api import FsspecStorage, Json, NoCredentials

_PART = 8 * 2**20
_PARTS_AT_ONCE = 6
_MOST_PARTS = 10_000


class S3(FsspecStorage):
    def connect(self) -> Any:
        # AWS answers one of two simultaneous create-only writes with a 409 that means "ask again".
        s3fs.set_custom_error_handler(lambda error: _code(error) == "ConditionalRequestConflict")
        system = s3fs.S3FileSystem(
            use_listings_cache=False,
            skip_instance_cache=True,
            max_concurrency=1,  # Otherwise every read first asks for the object's size.
            config_kwargs={"retries": {"mode": "standard", "total_max_attempts": 3}, "max_pool_connections": 64},
        )
        system.retries = 3
        return system

    def classify(self, error: Exception) -> Exception:
        if isinstance(error, NoCredentialsError):
            fix = "export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            return NoCredentials("no AWS credentials are configured", fix)
        if _code(error.__cause__) == "PreconditionFailed":
            return FileExistsError()
        return error

    def upload_options(self, size: int) -> Json:
        return {"chunksize": max(_PART, math.ceil(size / _MOST_PARTS)), "max_concurrency": _PARTS_AT_ONCE}

    def download_options(self) -> Json:
        return {"chunksize": _PART, "max_concurrency": _PARTS_AT_ONCE}


def _code(error: BaseException | None) -> object:
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None
