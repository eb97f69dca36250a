"""Plugins are installed in a real virtual environment in each way, then packed there and installed as on a box."""

import importlib.metadata
import json
import os
import site
import subprocess
import sys
import zipfile

import pytest

from monte_core.remote import installer
from monte_core.remote.release import current_release
from support.tools import CHECKOUT

PACK = """
import json, sys
from monte_core.remote.release import current_release
release = current_release(["fast"])
with open(sys.argv[1], "wb") as file:
    release.pack(file)
print(json.dumps({"files": list(release.files), "required": release.required}))
"""


def python(executable, *arguments, cwd=None):
    env = {**os.environ, "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, env=env, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def plugin_files(name, backend, needs=""):
    return {
        f"{name}/pyproject.toml": f"""
[build-system]
requires = []
build-backend = "{backend}"
[project]
name = "acme-{name}"
version = "1.0"
dependencies = [{needs}]
optional-dependencies = {{ fast = ["only-for-{name}>=2; sys_platform == 'linux'"], other = ["never-needed"] }}
{f'entry-points.monte.{name} = "acme_{name}"' if name != "library" else ""}
""",
        f"{name}/acme_{name}/__init__.py": f"NAME = {name!r}\n",
        f"{name}/notes.txt": "not part of the package",
    }


@pytest.mark.slow
def test_editable_wheel_and_git_installs_all_travel_without_an_index(tmp_path, project):
    hatch, setuptools = "hatchling.build", "setuptools.build_meta"
    project.commit(
        plugin_files("git", setuptools, "'acme-library @ git+https://token@git.invalid/library'")
        | plugin_files("wheel", hatch, "'attrs>=20'")
        | plugin_files("library", hatch)
        | plugin_files("editable", setuptools)
    )
    (project.top / "editable/acme_editable/.env").write_text("TOKEN=1")
    laptop = tmp_path / "laptop"
    python(sys.executable, "-m", "venv", "--without-pip", laptop)
    borrow = f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    (next(laptop.glob("lib/*/site-packages")) / "borrow.pth").write_text(borrow)
    python(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=project.top / "wheel")
    sources = [f"git+file://{project.origin}#subdirectory=git", "./library", "-e", "./editable"]
    options = ["--no-deps", "--no-build-isolation", f"--find-links={tmp_path}"]
    python(laptop / "bin/python", "-m", "pip", "install", *options, "acme-wheel", *sources, cwd=project.top)

    packed = json.loads(python(laptop / "bin/python", "-c", PACK, tmp_path / "release.tgz", cwd=tmp_path))
    assert {"attrs>=20", "only-for-git>=2", "only-for-editable>=2"} <= set(packed["required"])
    assert not [need for need in packed["required"] if need.startswith(("acme", "never", "monte"))]
    assert not [name for name in packed["files"] if name.endswith((".env", "notes.txt", ".pth", "direct_url.json"))]

    order = {"folder": str(tmp_path / "box $(x) 'é'"), "python": sys.executable, "abi": None, "release": "one"}
    with (tmp_path / "release.tgz").open("rb") as archive:
        installer.install(order, archive)
    release = tmp_path / "box $(x) 'é'/releases/one"
    check = """
import importlib.metadata, acme_library, monte_core
points = importlib.metadata.entry_points(group="monte")
print(*(module.__file__ for module in [acme_library, monte_core, *(point.load() for point in points)]), sep="\\n")
"""
    loaded = python(release / "bin/python", "-P", "-c", check).splitlines()
    assert all(path.startswith(str(release)) for path in loaded)
    assert {f"acme_{name}" for name in ("git", "wheel", "editable")} <= {path.split("/")[-2] for path in loaded}


def test_monte_gets_its_extras_when_another_plugin_is_listed_first(monkeypatch):
    plugins = [importlib.metadata.distribution(name) for name in ("attrs", "monte")]
    monkeypatch.setattr("monte_core.remote.release._plugins", lambda: plugins)
    assert "torch" in " ".join(current_release(name for name in ["local"]).required)


@pytest.mark.slow
def test_an_editable_monte_ships_every_file_of_its_wheel(tmp_path):
    python(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=CHECKOUT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        built = {name for name in wheel.namelist() if ".dist-info/" not in name}
    release = current_release()
    assert built - set(release.files) == set()
    assert "torch" not in " ".join(release.required)
    assert all("==" in pin and "+" not in pin for pin in release.pinned)
