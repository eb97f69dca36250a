"""Storage on GCS, below the CLI."""

import json

import pytest

from monte_core.api import NoCredentials, Refusal
from monte_core.testing import StorageSuite
from monte_plugin_gcs import storage as gcs
from monte_plugin_gcs.storage import Gcs


@pytest.mark.slow
class TestGcs(StorageSuite):
    @pytest.fixture
    def url(self, use, gs):
        return use(gs)


@pytest.mark.slow
def test_a_server_that_overwrites_is_refused(use, gs):
    storage = Gcs(use({**gs, "MONTE_VAULT": "gs://careless/vault"}))
    with pytest.raises(Refusal, match="overwrites"):
        storage.create("a/1", b"first")
    assert not storage.create("a/1", b"second")
    assert storage.read("a/1") == b"first"


@pytest.mark.parametrize("status", [401, 403])
def test_gcs_does_not_retry_rejected_credentials(serve, use, status):
    paths = []

    def reply(method, path):
        paths.append(path)
        return status, json.dumps({"error": {"code": status, "message": "Invalid Credentials"}})

    with pytest.raises(Refusal, match="rejected the credentials"):
        Gcs(use({"STORAGE_EMULATOR_HOST": serve(reply), "MONTE_VAULT": "gs://team/vault"})).list("a/")
    assert len(paths) == 1


def test_gcs_without_credentials_does_not_go_on_anonymously(monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    with pytest.raises(NoCredentials):
        Gcs("gs://team/vault").connect()


def test_gcs_does_not_repeat_a_key_pasted_in_place_of_its_path(monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", '{"private_key": "hunter2"}')
    with pytest.raises(PermissionError) as raised:
        Gcs("gs://team/vault").connect()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("revoked", [False, True])
def test_gcs_tries_a_key_once(serve, monkeypatch, tmp_path, revoked):
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import rsa

    answers = [(400, '{"error": "invalid_grant"}') if revoked else (200, '{"access_token": "t", "expires_in": 3600}')]
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "ci@example.invalid", "project_id": "test"}
    account |= {"private_key": key.decode(), "token_uri": serve(lambda method, path: answers.pop())}
    (tmp_path / "key.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    if revoked:
        with pytest.raises(PermissionError, match="invalid_grant"):
            gcs._credentials()
    else:
        assert gcs._credentials().token == "t"
