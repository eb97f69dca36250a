"""Vaults in a folder, on MinIO and on the GCS emulator, and a team that shares one."""

import copy
import hashlib
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from monte_core.api import Console, free_port
from monte_core.context import Context
from monte_core.testing import Monte
from support.lab import Lab
from support.minio import running_minio, wait_until_answering
from support.tools import program

BUCKETS = [pytest.param("s3", marks=pytest.mark.slow), pytest.param("gs", marks=pytest.mark.slow)]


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


class Team:
    """Machines that share a Vault. `ann` has added the sources, and `lab` acts as her."""

    def __init__(self, folder, env, **options):
        self.folder, self.env = folder, env
        self.ann, self.bob, self.ci = map(self.machine, ("ann", "bob", "ci"))
        self.lab = Lab(self.ann, folder, **options)
        self.storage = Context(folder, Console()).open_storage(env["MONTE_VAULT"])

    def machine(self, name, **env):
        return Monte(self.folder / name, {**self.env, **env})

    def lab_of(self, machine):
        lab = copy.copy(self.lab)
        lab.monte = machine
        return lab

    def key_of(self, file):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        [key] = [key for key in self.storage.list("files/") | self.storage.list("records/") if key.endswith(digest)]
        return key

    def replace(self, key, data):
        self.storage.delete(key)
        self.storage.create(key, data)

    def weights(self, checkpoint, machine=None):
        run, step = checkpoint.split("/")
        return (machine or self.ann).root / "experiments/x/runs" / run / "checkpoints" / step

    def status(self, machine):
        """Without the one thing that is the machine's own: where its weights are."""
        status = machine.json("status", "x")
        return {**status, "checkpoints": [{**one, "path": None} for one in status["checkpoints"]]}


@pytest.fixture
def folder(tmp_path):
    return {"MONTE_VAULT": str(tmp_path / "shared")}


@pytest.fixture
def vault(request, monte, monkeypatch):
    """A folder Vault, or the kind that the test names indirectly."""
    env = request.getfixturevalue(getattr(request, "param", "folder"))
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    if "AWS_ENDPOINT_URL" in env:
        # Building a client for each command would take most of these tests' time.
        client = Context(monte.root, Console()).open_storage(env["MONTE_VAULT"]).connect()
        monkeypatch.setattr("monte_plugin_s3.storage.S3.connect", lambda self: client)
    return env


@pytest.fixture
def team(tmp_path, vault):
    return Team(tmp_path, vault)


@pytest.fixture
def own_team(tmp_path, vault):
    """With a real server and trainer, so that the base model matters and the claim can be promoted."""
    return Team(tmp_path, vault, own=True)


@pytest.fixture
def use(monkeypatch):
    def set_variables(env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return env["MONTE_VAULT"]

    return set_variables
