"""Adding an environment or a dataset as a new immutable version."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from monte_core.api import Choice, Environment, EnvironmentFormat, Host, Json, Refusal, Rows, Source, Task
from monte_core.catalog.fitting import pin_for_file
from monte_core.catalog.graders import GRADER_FILE
from monte_core.catalog.rows import SUFFIXES, read_tasks
from monte_core.catalog.site import Site
from monte_core.ledger.files import scratch_folder
from monte_core.ledger.hashing import hash_folder
from monte_core.ledger.manifests import Manifest
from monte_core.ledger.records import now
from monte_core.ledger.store import NAME
from monte_core.vault.sources import publish


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise Refusal("E_REFUSAL", f"{name!r} cannot be a name", "use up to 64 lowercase letters, digits and -")


def describe_source(
    site: Site, name: str, kind: Literal["eval", "training"], grader: Choice, rows: Rows, *, own_format: bool
) -> Source:
    """A file makes a plain environment; any other name is left to Gym, or to the format that the user named."""
    path = Path(name).expanduser()
    if path.suffix.lower() in SUFFIXES or (not own_format and (path.is_file() or "." in path.name)):
        pin = pin_for_file(site, grader, path, rows)
        return Source(
            name=name, kind=kind, grader=pin, tasks=read_tasks(path, rows, needs_answer=pin.info.needs_answer)
        )
    if grader != Choice() or rows != Rows():
        raise Refusal(
            "E_NOT_FOUND", f"{name} is not a file, and a Gym config takes no grader or column flags", "check the path"
        )
    return Source(name=name, kind=kind)


def add_environment(
    site: Site,
    name: str,
    source: Source,
    format_name: str,
    file: Path | None,
    host: Host,
    try_grader: Callable[[Environment], None],
) -> Manifest:
    """`file` is the user's grader, which `try_grader` starts once so that a broken one is never frozen."""
    plugin: EnvironmentFormat = site.registry.build("format", format_name)
    with scratch_folder(site.root / "environments" / name) as folder:
        if file:
            shutil.copyfile(file, folder / GRADER_FILE)
        frozen = plugin.freeze(source, folder, host)
        if source.kind == "training" and frozen.grader.info.closed_weight:
            fix = "judge with an open-weight model, or add it with --eval"
            raise Refusal("E_REFUSAL", "a training environment may not use a closed-weight judge", fix)
        tasks = frozen.tasks if frozen.tasks is source.tasks else _unique(frozen.tasks)
        count = _write_rows(folder / "tasks.jsonl", map(Task.as_row, tasks), source.name, sort=source.tasks is not None)
        if file:
            try_grader(Environment(name=name, format=format_name, folder=folder, grader=frozen.grader))
        draft = Manifest(
            name=name,
            version=0,
            kind=source.kind,
            created=now(),
            rows=count,
            files=hash_folder(folder, None),
            environment_format=format_name,
            grader=frozen.grader,
            details=frozen.details,
        )
        return publish(site.vault, draft, folder)


def add_dataset(site: Site, name: str, kind: Any, rows: Iterable[Json], origin: str) -> Manifest:
    with scratch_folder(site.root / "datasets" / name) as folder:
        count = _write_rows(folder / "rows.jsonl", rows, origin)
        draft = Manifest(name=name, version=0, kind=kind, created=now(), rows=count, files=hash_folder(folder, None))
        return publish(site.vault, draft, folder)


def _unique(tasks: Iterable[Task]) -> Iterator[Task]:
    seen = set()
    for number, task in enumerate(tasks, 1):
        if task.id in seen:
            raise Refusal("E_REFUSAL", f"task {number} repeats the id {task.id!r}", "give each task its own id")
        seen.add(task.id)
        yield task


def _write_rows(path: Path, rows: Iterable[Json], origin: str, *, sort: bool = True) -> int:
    """Keys are sorted so that a file's format cannot move the fingerprint. A format's own rows keep their order."""
    line = json.JSONEncoder(sort_keys=sort, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    count = 0
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows:
            file.write(line(row) + "\n")
            count += 1
    if not count:
        raise Refusal("E_REFUSAL", f"{origin} has no rows", "give it at least one")
    return count
