"""What a plugin declares decides what a box is given, and what its user is told to install there."""

import json

import pytest

from support.lab import Lab
from support.lambda_cloud import KEY
from support.tools import CHECKOUT

pytestmark = pytest.mark.heavy

LOCKER = """
import json, os
from pathlib import Path
from monte_core.api import Plugin, Refusal, hookimpl
from monte_plugin_basics.folder import Folder

@hookimpl
def monte_storage_backends():
    yield Plugin(
        name="locker",
        summary="A folder behind a token and a key file",
        load="acme_locker:Locker",
        env=("LOCKER_TOKEN", "LAMBDA_API_KEY"),
        env_files=("LOCKER_KEY_FILE", "LOCKER_SPARE_FILE"),
    )

class Locker(Folder):
    def __init__(self, url):
        super().__init__(path := url.removeprefix("locker://"))
        key = Path(os.environ["LOCKER_KEY_FILE"]).read_text() if "LOCKER_KEY_FILE" in os.environ else None
        if (os.environ.get("LOCKER_TOKEN"), key) != ("the locker's token", "the locker's key"):
            raise Refusal("E_STORAGE", "the locker is shut", "export LOCKER_TOKEN and LOCKER_KEY_FILE")
        if "MONTE_BOX" in os.environ:
            Path(f"{path}-{os.getpid()}.json").write_text(json.dumps(dict(os.environ)))
"""


def test_a_strangers_storage_gets_the_credentials_that_it_declares(
    monte, cloud, remote, install, tmp_path, monkeypatch
):
    install("acme_locker", LOCKER)
    (tmp_path / "key").write_text("the locker's key")
    (tmp_path / "spare").write_text(f"lambda = {KEY}")
    monkeypatch.setenv("MONTE_VAULT", f"locker://{tmp_path}/locker")
    monkeypatch.setenv("LOCKER_TOKEN", "the locker's token")
    monkeypatch.setenv("LOCKER_KEY_FILE", str(tmp_path / "key"))
    monkeypatch.setenv("LOCKER_SPARE_FILE", str(tmp_path / "spare"))
    monkeypatch.setenv("LOCKER_UNDECLARED", "private")
    lab = Lab(monte, tmp_path).init()
    cloud.sshd, cloud.boots = remote.sshd, True
    monte.ok(*remote.up_args())
    assert lab.eval("--remote")["box"] == "gpu"
    assert lab.status()["baseline"]

    environments = [json.loads(path.read_text()) for path in tmp_path.glob("locker-*.json")]
    assert environments
    for environment in environments:
        assert environment["LOCKER_KEY_FILE"].startswith("/proc/")
        assert not environment.keys() & {"LAMBDA_API_KEY", "LOCKER_SPARE_FILE", "LOCKER_UNDECLARED"}
    on_disk = b"".join(path.read_bytes() for path in remote.parent.glob("*/[!r]*/**/*") if path.is_file())
    assert b"the locker's" not in on_disk
    monte.ok("box", "down")


def test_a_vault_in_a_file_on_the_laptop_is_carried(monte, remote, install, tmp_path, monkeypatch):
    example = CHECKOUT / "plugins/example/monte_plugin_example"
    hooks = (example / "__init__.py").read_text().replace("{__name__}.sqlite", "{__name__}")
    install("acme_sqlite", hooks + (example / "sqlite.py").read_text())
    # The box shares this machine's disk, but a relative path leads it to nothing, as any path would on a real box.
    (tmp_path / "project/vault").mkdir()
    monkeypatch.setenv("MONTE_VAULT", "sqlite://../vault/all.db")
    lab = Lab(monte, tmp_path).init()
    remote.add()
    assert lab.loop(1, "--remote")["selected"]
    assert lab.eval("--claim", "--remote")["box"] == "gpu"
    monte.ok("box", "down")
    assert len(monte.json("pull", "x")["checkpoints"]) == 1
    assert lab.status()["ticket"]
    monte.ok("fsck")


STACKS = """
import os
from pathlib import Path
from monte_core.api import NotInstalled, Plugin, Refusal, hookimpl
from monte_plugin_basics.mock import MockStack

LACKS = {
    "runtime": NotInstalled("E_REFUSAL", "no runtime", "see the manual", stack="engine"),
    "package": NotInstalled("E_REFUSAL", "no package", "see the manual"),
    "old-package": Refusal("E_REFUSAL", "no package", "pip install acme"),
    "server": Refusal("E_SERVING", "no server", "start it"),
    "sense": Refusal("E_REFUSAL", "no sense", "think again"),
}

@hookimpl
def monte_serving_stacks():
    yield Plugin(name="lacking", summary="", load="acme_stacks:Lacking")
    yield Plugin(name="heavy", summary="", load="acme_stacks:Lacking", requires=("acme_absent",))

@hookimpl
def monte_trackers():
    yield Plugin(name="diary", summary="", load="acme_stacks:Diary", env=("DIARY",), extra="paper")

class Lacking(MockStack):
    def describe(self, host):
        raise LACKS[os.environ["LACK"]]

class Diary:
    def start(self, run):
        Path(os.environ["DIARY"]).write_text(run["box"])

    def log(self, step, metrics): ...

    def finish(self, status): ...
"""


def test_whatever_a_box_lacks_is_refused_with_the_way_to_install_it(lab, monte, remote, install, monkeypatch):
    install("acme_stacks", STACKS)
    lab.init()
    remote.add("--pass-env", "LACK")
    for serving, lack, code, fix in [
        ("heavy", "", 16, "monte box up gpu --stack heavy"),
        ("lacking", "runtime", 16, "monte box up gpu --stack engine"),
        ("lacking", "package", 16, "monte box up gpu --stack NAME, or on the box: see the manual"),
        ("lacking", "old-package", 16, "monte box up gpu --stack NAME, or on the box: pip install acme"),
        ("lacking", "server", 16, "monte box up gpu --stack NAME, or on the box: start it"),
        ("lacking", "sense", 3, "think again"),
    ]:
        monkeypatch.setenv("LACK", lack)
        refusal = monte.refusal("eval", "x", "--serving", serving, "--remote", "--dry-run")
        assert refusal["fix"] == fix
        assert refusal["exit"] == code
    assert "box gpu cannot serve" in monte.refusal("box", "up", "gpu", "--stack", "heavy")["cause"]


def test_a_tracker_gets_its_variables_and_its_extra(lab, monte, remote, install, tmp_path, monkeypatch):
    install("acme_stacks", STACKS)
    monkeypatch.setenv("DIARY", str(tmp_path / "diary"))
    lab.init()
    remote.add()
    lab.eval("--remote", "--track", "diary")
    assert (tmp_path / "diary").read_text() == "gpu"
    with next(tmp_path.glob("site/acme_stacks-*/METADATA")).open("a") as metadata:
        metadata.write("Requires-Dist: acme-ink; extra == 'paper'\n")
    assert "lacks acme-ink" in monte.refusal("eval", "x", "--remote", "--track", "diary", "--dry-run")["cause"]
