"""gcp-storage-emulator, taught `ifGenerationMatch=0`: `python gcs_emulator.py PORT BUCKET`.

Google answers 412 when the object exists as the upload ends, and 499 to a cancelled upload. The emulator serves one
request at a time, so it tests the client and not Google's atomicity. The bucket `careless` keeps the
emulator's own behaviour, which is to overwrite.
"""

import logging
import sys
from http import HTTPStatus, server
from urllib.parse import parse_qs, urlsplit

from gcp_storage_emulator.server import Router, create_server
from gcp_storage_emulator.storage import Storage

handle, create_file = Router.handle, Storage.create_file
create_only = False


def handle_with_preconditions(router, method):
    global create_only
    handler = router._request_handler
    # The emulator's upload URLs repeat the query that began the upload.
    query = parse_qs(urlsplit(handler.path).query)
    create_only = query.get("ifGenerationMatch") == ["0"] and "careless" not in handler.path
    try:
        if method != "DELETE" or "upload_id" not in query:
            return handle(router, method)
        handler.send_response(499)
    except FileExistsError:
        handler.send_response(HTTPStatus.PRECONDITION_FAILED)
    handler.send_header("Content-Length", "0")
    return handler.end_headers()


def create_file_once(storage, bucket, name, *args, **kwargs):
    if create_only and name in storage.objects.get(bucket, {}):
        raise FileExistsError(name)
    return create_file(storage, bucket, name, *args, **kwargs)


Router.handle, Storage.create_file = handle_with_preconditions, create_file_once
server.HTTPServer.request_queue_size = 128
logging.disable()
emulator = create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket=sys.argv[2])
emulator._storage.create_bucket("careless", {**emulator._storage.get_bucket(sys.argv[2]), "name": "careless"})
emulator.run()
