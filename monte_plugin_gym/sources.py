"""Gym roots: the folders that hold benchmarks and resources servers."""

import difflib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from monte_core.api import Refusal, nearest, user_path

COMPONENTS = ("benchmarks", "environment_servers", "resources_servers", "responses_api_agents", "responses_api_models")
TASK_TYPES = {"eval": "benchmark", "training": "train"}
# env.yaml holds keys. Gym makes the last three wherever it runs.
_NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "env.yaml")
_NOT_IN_ROOT = ("cache", "outputs", "results")


@attrs.frozen(kw_only=True)
class Config:
    name: str
    kind: str
    root: Path
    path: Path
    """Relative to `root`."""

    @property
    def declares_tasks(self) -> bool:
        """Whether the config has tasks of its kind, judged from this file alone, which is enough for a listing."""
        text = (self.root / self.path).read_text(errors="replace")
        return bool(re.search(rf"^[^#\n]*\btype: *[\"']?{TASK_TYPES[self.kind]}\b", text, re.MULTILINE))


def user_roots() -> list[Path]:
    given = [user_path(root) for root in os.environ.get("MONTE_GYM_ROOTS", "").split(os.pathsep) if root]
    return given or [Path("monte-gym")]


def configs(roots: Sequence[Path]) -> dict[tuple[str, str], Config]:
    """The roots' configs by kind and name, named as Gym names them. An earlier root wins."""
    return {(config.kind, config.name): config for root in reversed(roots) for config in _configs(root)}


def _configs(root: Path) -> Iterator[Config]:
    for path in root.glob("benchmarks/**/*.yaml"):
        name = path.relative_to(root / "benchmarks").with_suffix("").as_posix()
        name = re.sub(r"^([^/]+)/config$", r"\1", name)
        yield Config(name=name, kind="eval", root=root, path=path.relative_to(root))
    for path in root.glob("resources_servers/*/configs/*.yaml"):
        server = path.parents[1].name
        name = server if path.stem == server else f"{server}/{path.stem}"
        yield Config(name=name, kind="training", root=root, path=path.relative_to(root))


def find(name: str, kind: str, roots: Sequence[Path]) -> Config:
    known = configs(roots)
    if (kind, name) in known:
        return known[kind, name]
    if any(other == name for _, other in known):
        raise Refusal("E_REFUSAL", no_tasks(name, kind), how_to_declare(name, kind))
    cause = f"{name} is not a file, and no eval config or resources server has that name"
    close = difflib.get_close_matches(name, [other for other_kind, other in known if other_kind == kind])
    raise Refusal("E_NOT_FOUND", cause, nearest(name, close) if close else "monte env list --available")


def no_tasks(name: str, kind: str) -> str:
    return f"{name} declares no task file of type {TASK_TYPES[kind]}"


def how_to_declare(name: str, kind: str) -> str:
    server = name.partition("/")[0]
    place = (
        f"benchmarks/{server}/config.yaml" if kind == "eval" else f"resources_servers/{server}/configs/{server}.yaml"
    )
    return f"declare a dataset with `type: {TASK_TYPES[kind]}` in {user_roots()[0] / place}"


def copy_roots(roots: Sequence[Path], into: Path) -> None:
    """Merge the roots into one, taking all of each component from the first root that has it."""
    for root in filter(Path.is_dir, roots):
        for entry in root.iterdir():
            # A root may hold the data root, and so the copy itself.
            if entry.name not in _NOT_IN_ROOT and not into.resolve().is_relative_to(entry.resolve()):
                for path in entry.iterdir() if entry.name in COMPONENTS else [entry]:
                    copy_source(path, into / path.relative_to(root))


def copy_source(path: Path, target: Path) -> None:
    if target.exists() or _NOT_SOURCE(path.parent, [path.name]) or (path / "pyvenv.cfg").exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        shutil.copytree(path, target, ignore=_NOT_SOURCE, ignore_dangling_symlinks=True, copy_function=shutil.copyfile)
    elif path.is_file():
        shutil.copyfile(path, target)
