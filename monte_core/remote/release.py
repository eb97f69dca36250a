"""The laptop's monte and plugins, packed from their installed files so that no index or build is needed."""

import hashlib
import importlib.metadata
import importlib.util
import json
import sysconfig
import tarfile
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution
from pathlib import Path
from typing import IO

import attrs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from monte_core.api import Refusal

_BOX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
_COMPILED = (".so", ".pyd", ".dylib")
_LIMIT = 1 << 30


@attrs.frozen(kw_only=True)
class Release:
    id: str
    """A hash of the files."""
    files: dict[str, Path]
    """By their path under `site-packages`."""
    required: list[str]
    """What it needs from an index."""
    pinned: list[str]
    """The laptop's versions of what it needs without extras."""
    abi: str | None
    """The kind of Python that its compiled files, if it has any, were built for."""

    def pack(self, into: IO[bytes]) -> None:
        with tarfile.open(fileobj=into, mode="w:gz", compresslevel=1, dereference=True) as archive:
            for name, path in self.files.items():
                archive.add(path, name)


def current_release(extras: Iterable[str] = ()) -> Release:
    shipped, required = _closure(extras)
    files = dict(sorted(item for distribution in shipped for item in _files(distribution)))
    if sum(path.stat().st_size for path in files.values()) > _LIMIT:
        largest = max(files.values(), key=lambda path: path.stat().st_size)
        raise Refusal("E_REMOTE", "monte's plugins hold over 1 GiB", f"move data such as {largest} out of the package")
    digest = hashlib.sha256()
    for name, path in files.items():
        digest.update(f"{name}\0".encode() + hashlib.sha256(path.read_bytes()).digest())
    installed = filter(None, (_installed(Requirement(text).name) for text in _closure(())[1]))
    return Release(
        id=digest.hexdigest()[:20],
        files=files,
        required=required,
        # A local version such as +cpu names a build for the laptop's hardware.
        pinned=sorted({f"{found.name}=={found.version.partition('+')[0]}" for found in installed}),
        abi=sysconfig.get_config_var("SOABI") if any(name.endswith(_COMPILED) for name in files) else None,
    )


def known_extras() -> set[str]:
    return {extra for plugin in _plugins() for extra in plugin.metadata.get_all("Provides-Extra") or ()}


def _plugins() -> list[Distribution]:
    return [point.dist for point in importlib.metadata.entry_points(group="monte") if point.dist]


def _closure(extras: Iterable[str]) -> tuple[list[Distribution], list[str]]:
    """Return the distributions to copy, which are the plugins and what came from no index, and the other needs."""
    plugins = {canonicalize_name(plugin.name): plugin for plugin in _plugins()}
    waiting = [(plugin, extra) for extra in ("", *extras) for plugin in plugins.values()]
    seen: dict[tuple[str, str], Distribution] = {}
    required = set()
    while waiting:
        distribution, extra = waiting.pop()
        if (key := (canonicalize_name(distribution.name), extra)) in seen:
            continue
        seen[key] = distribution
        for need in map(Requirement, distribution.requires or ()):
            if need.marker and not need.marker.evaluate({**_BOX, "extra": extra}):
                continue
            found = _installed(need.name)
            if found and (canonicalize_name(need.name) in plugins or _is_private(found)):
                waiting += [(found, wanted) for wanted in ("", *need.extras)]
            else:
                need.marker = None
                required.add(str(need))
    return [distribution for (_, extra), distribution in seen.items() if not extra], sorted(required)


def _installed(name: str) -> Distribution | None:
    return next(iter(importlib.metadata.distributions(name=name)), None)


def _is_private(distribution: Distribution) -> bool:
    """Say whether it was installed from a folder, a file or git. conda leaves the same mark on public packages."""
    from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    return distribution.read_text("direct_url.json") is not None and not from_conda


def _files(distribution: Distribution) -> Iterator[tuple[str, Path]]:
    listed = {str(file): Path(str(file.locate())) for file in distribution.files or ()}
    if not any(name.endswith(".dist-info/METADATA") for name in listed):
        cause = f"{distribution.name} was installed without a list of its files"
        raise Refusal("E_REMOTE", cause, "reinstall it with a current pip")
    if json.loads(distribution.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"):
        sources = _editable_sources(distribution, listed)
        listed = {name: path for name, path in listed.items() if ".dist-info/" in name} | dict(sources)
    for name, path in listed.items():
        # direct_url.json may hold a token, and RECORD would describe the laptop's install.
        private = name.endswith((".dist-info/direct_url.json", ".dist-info/RECORD"))
        if not (private or name.startswith(("..", "/")) or "__pycache__" in name) and path.is_file():
            yield name, path


def _editable_sources(distribution: Distribution, listed: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """Find an editable install's modules as Python would, since it lists only a pointer to them."""
    names = set((distribution.read_text("top_level.txt") or "").split())
    names |= {point.module.partition(".")[0] for point in distribution.entry_points}
    names.add(canonicalize_name(distribution.name).replace("-", "_"))
    for pointer in (path for name, path in listed.items() if name.endswith(".pth")):
        for folder in (Path(line) for line in pointer.read_text().splitlines() if line.startswith("/")):
            names |= {package.parent.name for package in folder.glob("*/__init__.py")} - {"test", "tests"}
    for spec in filter(None, map(importlib.util.find_spec, filter(str.isidentifier, names))):
        if spec.submodule_search_locations is None and spec.origin:
            yield Path(spec.origin).name, Path(spec.origin)
        for package in map(Path, spec.submodule_search_locations or ()):
            for path in package.rglob("*"):
                inner = path.relative_to(package)
                # A hidden file in a source folder is in no wheel, and may be a .env.
                if not any(part.startswith(".") for part in inner.parts):
                    yield f"{spec.name}/{inner.as_posix()}", path
