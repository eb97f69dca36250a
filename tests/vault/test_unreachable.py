"""A bucket that cannot be used is one refusal."""

import sys

import pytest

from monte_core.api import free_port
from monte_core.testing import Monte
from support.lab import questions, write_rows

pytestmark = pytest.mark.slow


def exits_of_commands(monte, env):
    add = ("env", "add", "--eval", write_rows("dev.jsonl", questions("dev", 3)), "--as", "dev")
    commands = [add, ("sync",), ("env", "list", "--stored"), ("env", "install", "dev"), ("pull", "x"), ("fsck",)]
    errors = [Monte(monte.root, env).refusal(*command) for command in commands]
    assert not list(monte.root.glob("environments/dev/*"))
    return {error["exit"] for error in errors}, errors[0]["cause"]


def test_a_wrong_secret(monte, s3):
    exits, cause = exits_of_commands(monte, {**s3, "AWS_SECRET_ACCESS_KEY": "hunter2-wrong"})
    assert exits == {14}
    assert "rejected the credentials" in cause
    assert "hunter2" not in cause


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_missing_bucket_is_not_created(request, monte, scheme):
    env = {**request.getfixturevalue(scheme), "MONTE_VAULT": f"{scheme}://typo/vault"}
    for _ in range(2):
        assert exits_of_commands(monte, env) == ({14}, f"the bucket of {scheme}://typo/vault does not exist")


@pytest.mark.parametrize(("scheme", "package"), [("s3", "s3fs"), ("gs", "gcsfs")])
def test_a_missing_package(request, monte, monkeypatch, scheme, package):
    env = request.getfixturevalue(scheme)
    monkeypatch.setitem(sys.modules, package, None)
    assert exits_of_commands(monte, env) == ({14}, f"the storage scheme {scheme} needs {package}")


def test_without_credentials_a_fetch_names_both_causes(monte, s3):
    machine = Monte(monte.root, {**s3, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""})
    for command in (("env", "install", "dev"), ("env", "install", "--all"), ("pull", "x"), ("status", "x")):
        error = machine.refusal(*command)
        assert error["exit"] == 9
        assert "either the Vault lacks it or it takes credentials" in error["cause"]
    assert machine.refusal("sync")["exit"] == 14


def test_a_silent_or_closed_endpoint(monte, s3, gs, silent_endpoint):
    closed = f"http://127.0.0.1:{free_port()}"
    envs = [{**s3, "AWS_ENDPOINT_URL": endpoint} for endpoint in (silent_endpoint, closed)]
    envs += [{**gs, "STORAGE_EMULATOR_HOST": endpoint} for endpoint in (silent_endpoint, closed)]
    for process in [Monte(monte.root, env).start("sync") for env in envs]:
        _, stderr = process.communicate()
        assert process.returncode == 14
        [line] = stderr.splitlines()
        assert line.startswith("E_STORAGE: ")
