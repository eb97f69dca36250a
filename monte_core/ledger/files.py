"""Files and folders that appear whole or not at all."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from monte_core.api import Refusal
from monte_core.api._disk import flush, flush_tree

# What a desktop, a network disk and `temporary_beside` leave, and may take away again.
_LITTER = re.compile(r"__pycache__|\.DS_Store|\._.*|\.nfs[0-9a-f]+|\..*\.[0-9a-f]{8}\.tmp")


def temporary_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")


@contextlib.contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that then replaces `path`."""
    temporary = temporary_beside(path)
    try:
        yield temporary
        flush(temporary)
        temporary.replace(path)
        flush(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_once(path: Path, data: bytes) -> bool:
    """Create a file and return True, or return False and change nothing when it exists."""
    temporary = temporary_beside(path)
    try:
        temporary.write_bytes(data)
        flush(temporary)
        os.link(temporary, path)
    except FileExistsError:
        return False
    finally:
        temporary.unlink(missing_ok=True)
    flush(path.parent)
    return True


@contextlib.contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    folder = temporary_beside(beside)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def place_folder(folder: Path, path: Path) -> None:
    """Move a finished folder to `path`, which must be absent or empty."""
    flush_tree(folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(path)
    flush(path.parent)


def place_copy(folder: Path, path: Path) -> None:
    """Copy a folder to `path`, where it appears whole."""
    with scratch_folder(path) as staging:
        shutil.copytree(folder, staging, dirs_exist_ok=True)
        place_folder(staging, path)


def copy_files(sources: Mapping[str, Path], into: Path) -> None:
    """Copy each file to its relative path in a folder."""
    for path, source in sources.items():
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, into / path)


def link_files(folder: Path, into: Path, *, but: str) -> None:
    """Give an empty folder a link to each entry of another."""
    for path in folder.iterdir():
        if path.name != but:
            (into / path.name).symlink_to(path.resolve())


def remove_folder(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        aside = path.rename(temporary_beside(path))
        shutil.rmtree(aside, ignore_errors=True)


def names_in(folder: Path) -> list[str]:
    """List a folder's entries, sorted, without hidden and temporary ones."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_under(folder: Path) -> list[str]:
    """List the files below a folder as relative paths, following links, without hidden files and Python's caches."""
    return _walk(folder, skip=lambda name: name.startswith(".") or name == "__pycache__")


def all_files_under(folder: Path) -> list[str]:
    """List what `files_under` does, and also the hidden files that a program has put there on purpose."""
    return _walk(folder, skip=_LITTER.fullmatch)


def _walk(folder: Path, skip: Callable[[str], object]) -> list[str]:
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not skip(name)]
        found += [Path(parent, name).relative_to(folder).as_posix() for name in files if not skip(name)]
    return sorted(found)


def stamp(path: str | Path, folder: int | None = None) -> tuple[int, ...]:
    """Return a value that changes whenever the file does. Unlike mtime, ctime cannot be set back."""
    try:
        status = os.stat(path, dir_fd=folder)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def require_free(folder: Path, *, instead: str) -> None:
    """Refuse a `--dest` that `place_folder` should not take. `instead` is one to suggest."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise Refusal("E_REFUSAL", f"{folder} exists and is not empty", "name a new --dest")
    if folder == Path.cwd():
        raise Refusal("E_REFUSAL", "--dest is the current folder, which would be replaced", f"give --dest {instead}")
