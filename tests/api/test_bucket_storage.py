"""What the S3 and GCS backends share."""

import pytest

from monte_core.api import Refusal
from monte_plugin_gcs.storage import Gcs
from monte_plugin_s3.storage import S3


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "backend"), [("s3", S3), ("gs", Gcs)])
def test_every_call_tells_a_missing_bucket_from_a_missing_object(request, use, tmp_path, scheme, backend):
    use(request.getfixturevalue(scheme))
    (file := tmp_path / "file").write_bytes(b"x")
    storage = backend(f"{scheme}://typo/vault")
    calls = [("create", "a", b""), ("upload", "a", file), ("download", "a", file), ("list", "a/")]
    for name, *args in [*calls, ("read", "a"), ("size", "a"), ("delete", "a")]:
        with pytest.raises(Refusal, match=r"bucket .* does not exist"):
            getattr(storage, name)(*args)


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "backend"), [("s3", S3), ("gs", Gcs)])
def test_a_large_upload_that_loses_at_its_last_part_changes_nothing(request, use, tmp_path, scheme, backend):
    storage = backend(use(request.getfixturevalue(scheme)))
    storage.create("a/1", b"first")
    (tmp_path / "large").write_bytes(bytes(17 * 2**20))
    storage.size = lambda key: None  # As if the winner finished just after the check.
    assert not storage.upload("a/1", tmp_path / "large")
    assert storage.read("a/1") == b"first"
