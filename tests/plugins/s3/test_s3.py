"""Storage on S3, below the CLI."""

import threading

import pytest

from monte_core.api import Refusal, _fsspec
from monte_core.testing import StorageSuite
from monte_plugin_s3.storage import S3


@pytest.mark.slow
class TestS3(StorageSuite):
    @pytest.fixture
    def url(self, use, s3):
        return use(s3)


@pytest.mark.parametrize("url", ["s3://", "s3:///a", "s3://key:hunter2@bucket/a", "s3://b/../c", "s3://b/a?x=hunter2"])
def test_a_malformed_url_is_refused_and_not_repeated(url):
    with pytest.raises(Refusal, match="malformed") as raised:
        S3(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
def test_a_vault_at_the_top_of_a_bucket_ignores_console_folders(use, s3, minio):
    bucket = use(s3).split("/")[2]
    minio.files.call_s3("put_object", Bucket=bucket, Key="a/folder/")
    storage = S3(f"s3://{bucket}/")
    storage.create("a/1", b"x")
    assert storage.list("a/") == {"a/1": 1}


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
    monkeypatch.setattr(_fsspec, "_TIMEOUT", 3)
    (tmp_path / "file").touch()
    assert storage.upload("a/1", tmp_path / "file")


def test_calls_behind_a_silent_one_fail_without_waiting_again(silent_endpoint, s3_at, monkeypatch):
    monkeypatch.setattr(_fsspec, "_TIMEOUT", 0.4)
    monkeypatch.setattr(_fsspec, "time", type("Stopped", (), {"monotonic": lambda: 1.0}))
    storage = s3_at(silent_endpoint)
    with pytest.raises(Refusal, match="did not answer"):
        storage.list("a/")
    monkeypatch.setattr(_fsspec, "_TIMEOUT", 10_000)
    with pytest.raises(Refusal, match="did not answer"):
        storage.read("a/1")
