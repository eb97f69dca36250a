"""The bundled backends, below the CLI."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monte_core.api import NoCredentials, Refusal, _fsspec
from monte_core.testing import StorageSuite
from monte_plugin_basics.folder import Folder
from monte_plugin_gcs import storage as gcs
from monte_plugin_gcs.storage import Gcs
from monte_plugin_s3.storage import S3


@pytest.fixture
def use(monkeypatch):
    def set_variables(env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return env["MONTE_VAULT"]

    return set_variables


class TestFolder(StorageSuite):
    large = 2**16

    @pytest.fixture
    def url(self, tmp_path):
        return (tmp_path / "a vault").as_uri()


@pytest.mark.heavy
class TestS3(StorageSuite):
    @pytest.fixture
    def url(self, use, s3):
        return use(s3)


@pytest.mark.heavy
class TestGcs(StorageSuite):
    @pytest.fixture
    def url(self, use, gs):
        return use(gs)


def test_a_folder_appears_on_the_first_write(tmp_path):
    folder = Folder(str(tmp_path / "deep/vault"))
    assert folder.list("a/") == {}
    assert not (tmp_path / "deep").exists()
    folder.create("a/1", b"x")
    assert [path.name for path in (tmp_path / "deep/vault/a").iterdir()] == ["1"]


def test_a_folder_links_the_target_of_a_symlink(tmp_path):
    (tmp_path / "blob").write_bytes(b"weights")
    (tmp_path / "model").symlink_to("blob")
    Folder(str(tmp_path / "vault")).upload("a/1", tmp_path / "model", link=True)
    assert (tmp_path / "vault/a/1").lstat().st_ino == (tmp_path / "blob").stat().st_ino


def test_a_folder_hides_a_write_in_progress(tmp_path, monkeypatch):
    folder, seen = Folder(str(tmp_path)), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.append(folder.list("a/")))
    folder.create("a/1", b"x")
    assert seen == [{}, {"a/1": 1}]


@pytest.mark.parametrize("call", [("list", "a/"), ("read", "a/1"), ("size", "a/1"), ("create", "a/1", b"")])
def test_a_file_is_no_folder(tmp_path, call):
    (tmp_path / "file").touch()
    with pytest.raises(Refusal, match="E_STORAGE"):
        getattr(Folder(str(tmp_path / "file")), call[0])(*call[1:])


def test_a_key_stays_in_its_folder(tmp_path):
    with pytest.raises(Refusal, match="leaves"):
        Folder(str(tmp_path / "vault")).create("a/../../outside", b"")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["s3://", "s3:///a", "s3://key:hunter2@bucket/a", "s3://b/../c", "s3://b/a?x=hunter2"])
def test_a_malformed_url_is_refused_and_not_repeated(url):
    with pytest.raises(Refusal, match="malformed") as raised:
        S3(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.heavy
@pytest.mark.parametrize(("scheme", "backend"), [("s3", S3), ("gs", Gcs)])
def test_every_call_tells_a_missing_bucket_from_a_missing_object(request, use, tmp_path, scheme, backend):
    use(request.getfixturevalue(scheme))
    (file := tmp_path / "file").write_bytes(b"x")
    storage = backend(f"{scheme}://typo/vault")
    calls = [("create", "a", b""), ("upload", "a", file), ("download", "a", file), ("list", "a/")]
    for name, *args in [*calls, ("read", "a"), ("size", "a"), ("delete", "a")]:
        with pytest.raises(Refusal, match=r"bucket .* does not exist"):
            getattr(storage, name)(*args)


@pytest.mark.heavy
@pytest.mark.parametrize(("scheme", "backend"), [("s3", S3), ("gs", Gcs)])
def test_a_large_upload_that_loses_at_its_last_part_changes_nothing(request, use, tmp_path, scheme, backend):
    storage = backend(use(request.getfixturevalue(scheme)))
    storage.create("a/1", b"first")
    (tmp_path / "large").write_bytes(bytes(17 * 2**20))
    storage.size = lambda key: None  # As if the winner finished just after the check.
    assert not storage.upload("a/1", tmp_path / "large")
    assert storage.read("a/1") == b"first"


@pytest.mark.heavy
def test_a_vault_at_the_top_of_a_bucket_ignores_console_folders(use, s3, minio):
    bucket = use(s3).split("/")[2]
    minio.files.call_s3("put_object", Bucket=bucket, Key="a/folder/")
    storage = S3(f"s3://{bucket}/")
    storage.create("a/1", b"x")
    assert storage.list("a/") == {"a/1": 1}


@pytest.mark.heavy
def test_a_server_that_overwrites_is_refused(use, gs):
    storage = Gcs(use({**gs, "MONTE_VAULT": "gs://careless/vault"}))
    with pytest.raises(Refusal, match="overwrites"):
        storage.create("a/1", b"first")
    assert not storage.create("a/1", b"second")
    assert storage.read("a/1") == b"first"


@pytest.fixture
def serve():
    """Serve `reply(method, path)`, which gives a status and a body, on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = self.server.reply(self.command, self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_POST = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:

        def start(reply):
            server.reply = reply
            return f"http://127.0.0.1:{server.server_port}"

        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield start
        server.shutdown()


@pytest.fixture
def s3_at(use):
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    return lambda endpoint: S3(use({**keys, "AWS_ENDPOINT_URL_S3": endpoint, "MONTE_VAULT": "s3://team/vault"}))


def test_s3_asks_again_after_a_conflict_between_two_writers(serve, s3_at, tmp_path):
    replies = iter([(409, "ConditionalRequestConflict"), (412, "PreconditionFailed")])

    def reply(method, path):
        status, code = next(replies)
        return status, f"<Error><Code>{code}</Code></Error>"

    (tmp_path / "file").touch()
    assert s3_at(serve(reply)).upload("a/1", tmp_path / "file") is False


def test_a_slow_transfer_goes_on_while_the_endpoint_answers(serve, s3_at, tmp_path, monkeypatch):
    probes = threading.Semaphore(0)

    def reply(method, path):
        if method == "GET":
            probes.release()
            return 200, "<ListBucketResult></ListBucketResult>"
        assert all(probes.acquire(timeout=60) for _ in range(5))  # Five quarters of the patience.
        return 200, ""

    storage = s3_at(serve(reply))
    storage.list("a/")
    probes.acquire()
    monkeypatch.setattr(_fsspec, "_PATIENCE", 3)
    (tmp_path / "file").touch()
    assert storage.upload("a/1", tmp_path / "file")


def test_calls_behind_a_silent_one_fail_without_waiting_again(silent_endpoint, s3_at, monkeypatch):
    monkeypatch.setattr(_fsspec, "_PATIENCE", 0.4)
    monkeypatch.setattr(_fsspec, "time", type("Stopped", (), {"monotonic": lambda: 1.0}))
    storage = s3_at(silent_endpoint)
    with pytest.raises(Refusal, match="did not answer"):
        storage.list("a/")
    monkeypatch.setattr(_fsspec, "_PATIENCE", 10_000)
    with pytest.raises(Refusal, match="did not answer"):
        storage.read("a/1")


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
