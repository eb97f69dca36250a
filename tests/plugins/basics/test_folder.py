"""Storage in a folder, below the CLI."""

import os

import pytest

from monte_core.api import Refusal
from monte_core.testing import StorageSuite
from monte_plugin_basics.folder import Folder


class TestFolder(StorageSuite):
    large = 2**16

    @pytest.fixture
    def url(self, tmp_path):
        return (tmp_path / "a vault").as_uri()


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
