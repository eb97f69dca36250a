"""Which files a server needs: its folder, the code that it imports and the files that its config names."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from monte_plugin_gym.blocks import Server
from monte_plugin_gym.sources import COMPONENTS

# Gym's Python is newer than monte's may be, so its source is matched, not parsed.
_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?import\s+(\([^)]*\)|[^\n#;]+)", re.MULTILINE)
_TASK_FILE = re.compile(r"jsonl_fpath: *[\"']?([^\s\"',}]+)")
_GYM_CONFIG = re.compile(r"^\s*(entrypoint|config_paths|_inherit_from):", re.MULTILINE)


@attrs.frozen(kw_only=True)
class Finder:
    own: Path
    """The user's roots, merged, before any prepare script ran."""
    prepared: Path
    """The copy of them in which it ran. Of what it wrote, only the files that a config names belong to a server."""
    builtins: Path
    task_files: frozenset[Path]

    @classmethod
    def over(cls, own: Path, prepared: Path, builtins: Path) -> "Finder":
        # Every config's task files are left out, so that eval and training get the same grader.
        return cls(own=own, prepared=prepared, builtins=builtins, task_files=_declared_task_files(own))

    def is_builtin(self, server: Server) -> bool:
        return not self._has_code(Path(server.kind, server.folder))

    def needed_by(self, servers: Iterable[Server]) -> dict[Path, Path]:
        """The files that the servers need, by their path in a Gym root."""
        files: dict[Path, Path] = {}
        pending = []
        for server in servers:
            home = Path(server.kind, server.folder)
            pending.append(home)
            for _, text in server.texts:
                if re.fullmatch(r"\w[\w./-]{0,200}", text) and re.search(r"[./]", text) and ".." not in text:
                    for path in (Path(text), home / text):
                        if (named := self._locate(path) or self.prepared / path).exists():
                            files.update(self._contents(path, named))
        seen = set()
        while pending:
            if (unit := pending.pop()) not in seen and (found := self._locate(unit)):
                seen.add(unit)
                for path, file in self._contents(unit, found):
                    files[path] = file
                    pending += _imported(path, file) if path.suffix == ".py" else []
        return dict(sorted(files.items()))

    def _has_code(self, component: Path) -> bool:
        """Whether the user's copy of a component has code. One with only rows or configs adds to Gym's own."""
        return any((self.own / component).rglob("*.py"))

    def _locate(self, path: Path) -> Path | None:
        """The file or folder to freeze for a path, or None. Gym's own agents and libraries come with its version."""
        frozen_builtin = path.parts[0] in ("resources_servers", "benchmarks") and not self._has_code(
            Path(*path.parts[:2])
        )
        places = [self.own / path, self.builtins / path] if frozen_builtin else [self.own / path]
        found = [place for place in places if place.exists() and place.name not in COMPONENTS]
        return (found[0] if found[0].is_file() else found[-1]) if found else None

    def _contents(self, unit: Path, found: Path) -> Iterator[tuple[Path, Path]]:
        if found.is_file():
            yield unit, found
            return
        task_files = self.task_files | _declared_task_files(found)
        for file in found.rglob("*"):
            inner = file.relative_to(found)
            skipped = any(part.startswith(".") or part == "__pycache__" for part in inner.parts)
            if file.is_file() and not skipped and unit / inner not in task_files and _is_code(inner, file):
                yield unit / inner, file


def _declared_task_files(folder: Path) -> frozenset[Path]:
    texts = (config.read_text(errors="replace") for config in folder.rglob("*.yaml"))
    return frozenset(Path(path) for text in texts for path in _TASK_FILE.findall(text))


def _is_code(inner: Path, file: Path) -> bool:
    """Whether a file is part of its server, unlike tests, READMEs, Gym configs, task rows and files made from rows."""
    if inner.parts[0] == "tests" or re.fullmatch(r"README.*|.*_(metrics(_conflict)?\.json|prepare\.jsonl)", file.name):
        return False
    if file.suffix == ".yaml":
        return not _GYM_CONFIG.search(file.read_text(errors="replace"))
    if file.suffix == ".jsonl":
        with file.open("rb") as rows:
            return b'"responses_create_params"' not in rows.readline()
    return True


def _imported(path: Path, file: Path) -> Iterator[Path]:
    """The components, packages and modules of a Gym root that a source file may import."""
    for package, names in _IMPORT.findall(file.read_text(errors="replace")):
        dots = len(package) - len(package.lstrip("."))
        base = [*path.parts[:-dots], *package[dots:].split(".")] if dots else package.split(".")
        for name in re.findall(r"(?:^|[,(])\s*([\w.]+|\*)", names):
            if parts := [part for part in (*base, *name.split(".")) if part]:
                unit = Path(*parts[: 2 if parts[0] in COMPONENTS else 1])
                yield from (unit, unit.with_suffix(".py"))
