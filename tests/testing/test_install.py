"""monte installed outside its checkout. The venv borrows this one's dependencies, so nothing is downloaded."""

import json
import os
import shutil
import subprocess
import sysconfig
import venv

import pytest

from support.lab import questions, write_rows
from support.tools import CHECKOUT, program

pytestmark = pytest.mark.slow


def run(*argv, cwd, **env):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("MONTE_", "PYTHON", "GIT_"))
    }
    done = subprocess.run(list(map(str, argv)), cwd=cwd, env=environment | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of what the wheel is built from, as it is on disk now."""
    top = tmp_path_factory.mktemp("repository")
    for path in (*CHECKOUT.glob("monte_*"), CHECKOUT / "plugins"):
        shutil.copytree(path, top / path.name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, top)
    git = (program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *arguments, cwd=top, GIT_CONFIG_GLOBAL=os.devnull)
    return top


class Installation:
    def __init__(self, folder):
        self.folder, self.bin, self.env = folder, folder / "venv/bin", {"MONTE_LOCAL": str(folder / "root")}
        venv.create(folder / "venv", symlinks=True)
        [self.packages] = folder.glob("venv/lib/*/site-packages")
        for entry in os.scandir(sysconfig.get_path("purelib")):
            if "monte" not in entry.name and not entry.name.endswith((".pth", "__pycache__")):
                (self.packages / entry.name).symlink_to(entry.path)

    def python(self, *arguments):
        return run(self.bin / "python", *arguments, cwd=self.folder)

    def pip(self, *arguments):
        self.python(
            "-m",
            "pip",
            *arguments,
            "--no-index",
            "--disable-pip-version-check",
            "--no-deps",
            "--no-build-isolation",
            "--no-cache-dir",
        )

    def monte(self, line):
        return json.loads(run(self.bin / "monte", *line.split(), "--json", cwd=self.folder, **self.env))

    def run_the_loop(self, grader):
        for name in ("dev", "test", "train"):
            write_rows(self.folder / f"{name}.jsonl", questions(name, 60))
        self.monte(f"env add --eval dev.jsonl --as dev --grader {grader}")
        self.monte(f"env add --eval test.jsonl --as test --grader {grader}")
        self.monte("dataset add --from-file train.jsonl --as train")
        self.monte("experiment init x --model base --dev dev --test test --serving mock")
        self.monte("loop x --cycles 1 --recipe sft --source train --steps 20 --from-base --trainer mock --yes --push")
        assert self.monte("eval x --claim --yes")["results"][0]["delta"]["improved"]


def shipped(top):
    files = (path for package in top.glob("monte_*") for path in package.rglob("*") if path.is_file())
    return {
        str(path.relative_to(top)) for path in files if "__pycache__" not in path.parts and "-info" not in str(path)
    }


def test_a_wheel_holds_every_file_and_takes_the_example_plugin(repository, tmp_path):
    installed = Installation(tmp_path)
    installed.pip("wheel", repository)
    installed.pip("install", "--no-compile", *tmp_path.glob("monte-*.whl"))
    assert shipped(installed.packages) == shipped(repository) | shipped(repository / "plugins")
    assert installed.python("-c", "import monte_core; print(monte_core.__file__)").startswith(str(tmp_path))

    installed.pip("install", repository / "plugins/example")
    added = [row for row in installed.monte("plugins") if row["distribution"] == "monte-plugin-example"]
    assert {(row["name"], row["ready"]) for row in added} == {("keywords", True), ("sqlite", True)}
    installed.env["MONTE_VAULT"] = f"sqlite://{tmp_path}/vault.db"
    installed.run_the_loop("keywords")
    installed.env["MONTE_LOCAL"] = str(tmp_path / "another root")
    assert len(installed.monte("pull x")["checkpoints"]) == 1
    installed.python(
        "-m",
        "pytest",
        "--disable-plugin-autoload",
        "--basetemp=temp",
        "--rootdir=.",
        "-c",
        os.devnull,
        repository / "plugins/example",
    )


def test_a_git_url_installs_a_monte_that_runs_the_loop(repository, tmp_path):
    installed = Installation(tmp_path)
    installed.pip("install", "--no-compile", f"git+{repository.as_uri()}")
    installed.run_the_loop("exact")
