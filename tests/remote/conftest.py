import subprocess

import pytest

from monte_core.remote import cloud as renting
from monte_plugin_lambda import client
from remote.lambda_cloud import LambdaCloud
from remote.sshd import Sshd
from support.tools import program


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch):
    """A test that forgets the stand-in meets a closed loopback port, and has no key."""
    monkeypatch.setenv("MONTE_LAMBDA_URL", "http://127.0.0.1:1")
    monkeypatch.delenv("LAMBDA_API_KEY", raising=False)
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def hurried(monkeypatch):
    for module, name, seconds in [
        (client, "REQUEST_GAP", 0.002),
        (client, "LAUNCH_GAP", 0.002),
        (renting, "POLL", 0.002),
    ]:
        monkeypatch.setattr(module, name, seconds)


@pytest.fixture
def sshd(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server


@pytest.fixture
def cloud(tmp_path, monkeypatch, hurried):
    with LambdaCloud(tmp_path / "cloud") as stand_in:
        for name, value in stand_in.env.items():
            monkeypatch.setenv(name, value)
        yield stand_in


class Project:
    """A checkout whose origin is a bare repository beside it."""

    def __init__(self, folder):
        self.top, self.origin = folder / "my $(project) 'x'", folder / "origin.git"
        self.top.mkdir(parents=True)
        self.git("init", "--bare", "-b", "main", self.origin)
        self.git("init", "-b", "main")
        self.git("remote", "add", "origin", self.origin)
        self.commit({"README": "hello"})

    def git(self, *arguments):
        argv = [program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.run(argv, cwd=self.top, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files, push=True):
        for name, text in files.items():
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-m", "Change")
        if push:
            self.git("push", "origin", "main")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
