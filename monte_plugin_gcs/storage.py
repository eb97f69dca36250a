"""GCS as storage, with Google's default credentials. With `STORAGE_EMULATOR_HOST`, none are looked up or sent."""

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monte_core.api import FsspecStorage, NoCredentials, Transfer, tls_context
from monte_plugin_gcs.login import is_emulated

if TYPE_CHECKING:
    from aiohttp import ClientResponse

_PART = 16 * 2**20
_BYTES = "application/octet-stream"
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"


class Gcs(FsspecStorage):
    def connect(self) -> Any:
        # Both are read at import: one stops usage tags and a metadata probe, the other a gRPC lookup per bucket.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        from aiohttp import ClientRequest
        from gcsfs.core import GCSFileSystem

        # gcsfs logs a traceback for each error that it also raises.
        logging.getLogger("gcsfs").addHandler(logging.NullHandler())
        emulated, tls = is_emulated(), tls_context()
        return GCSFileSystem(
            token="anon" if emulated else _credentials(),
            use_listings_cache=False,
            skip_instance_cache=True,
            session_kwargs={
                "raise_for_status": _stop_when_rejected,
                "trust_env": not emulated,
                # A connector could carry it, but must be made inside gcsfs's own loop.
                "request_class": lambda *args, **options: ClientRequest(*args, **{**options, "ssl": tls}),
            },
        )

    def classify(self, error: Exception) -> Exception:
        if "gcsfs" not in sys.modules:
            return error  # Only `connect` may be the first to import it.
        from gcsfs.retry import is_retriable
        from google.auth.exceptions import TransportError

        # gcsfs makes a 401 of a token that Google would not renew.
        if (is_retriable(error) and getattr(error, "code", None) != 401) or isinstance(error, TransportError):
            return ConnectionError(str(error) or type(error).__name__)
        return error

    async def upload_large(self, system: Any, file: Path, path: str, transfer: Transfer) -> None:
        """Send a resumable upload. gcsfs's own gives it up after half a minute of failures."""
        from gcsfs.core import initiate_upload, upload_chunk

        bucket, key = path.split("/", 1)
        with file.open("rb") as source:
            session = await transfer.persist(lambda: initiate_upload(system, bucket, key, mode="create"))

            async def send(offset: int) -> None:
                source.seek(offset)
                await upload_chunk(system, session, source.read(_PART), offset, transfer.size, _BYTES)

            # As gcsfs does, it is cancelled without its precondition.
            cancel = session.replace("&ifGenerationMatch=0", "")
            async with transfer.or_discard(lambda: system._call("DELETE", cancel), billed=False):
                await transfer.in_parts(send, _PART, at_once=1)


def _credentials() -> Any:
    """Find and try Google's credentials. gcsfs would silently go on anonymously, or retry a revoked key."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError, RefreshError
    from google.auth.transport.requests import Request

    class RequestWithTimeout(Request):  # type: ignore[misc]
        def __call__(self, *args: Any, **options: Any) -> Any:
            return super().__call__(*args, **{"timeout": 10, **options})

    try:
        credentials, _ = google.auth.default(scopes=[_SCOPE])
        credentials.refresh(RequestWithTimeout())
    except DefaultCredentialsError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            # Google's message repeats the variable, and people put the key itself there.
            raise PermissionError("GOOGLE_APPLICATION_CREDENTIALS is not the path of a valid key file") from error
        fix = "gcloud auth application-default login, or export GOOGLE_APPLICATION_CREDENTIALS=KEY.json"
        raise NoCredentials("no Google credentials are configured", fix) from error
    except RefreshError as error:
        raise PermissionError(error.args[0]) from error
    return credentials


async def _stop_when_rejected(response: "ClientResponse") -> None:
    """Raise on a 401 or a 403 at once. gcsfs would retry a 401 for over 30 seconds."""
    if response.status in (401, 403):
        response.release()
        raise PermissionError(f"HTTP {response.status}")
