import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from monte_core.api import free_port
from support.minio import running_minio, wait_until_answering
from support.tools import program


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs_emulator():
    packages = Path(program("gcp-storage-emulator")).parents[1]
    port = free_port()
    argv = [sys.executable, Path(__file__).with_name("gcs_emulator.py"), str(port), "team"]
    with subprocess.Popen(argv, env={**os.environ, "PYTHONPATH": str(packages)}) as process:
        try:
            wait_until_answering(f"http://127.0.0.1:{port}/", process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def s3(minio):
    """The variables of an empty Vault on MinIO."""
    return minio.new_bucket()


@pytest.fixture
def gs(gcs_emulator):
    """The variables of an empty Vault on the GCS emulator."""
    return {"STORAGE_EMULATOR_HOST": gcs_emulator, "MONTE_VAULT": f"gs://team/{uuid.uuid4().hex}"}


@pytest.fixture
def silent_endpoint():
    """Accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch, tmp_path):
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "no-gcloud"))
