"""Datasets in the Hugging Face layout, on the hub or in a folder.

Their files go through monte's own readers, since `datasets` would turn the text 007 into the number 7.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from monte_core.api import Json, Refusal, Rows, nearest, user_path
from monte_core.tables.rows import SUFFIXES, Row, read_rows

Fetch = Callable[[str], Path]

_SPLIT_WORDS = {"train": "train|training", "validation": "validation|valid|dev|val", "test": "test|testing|eval"}
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json")
_MOST_IN_A_CARD = 1_000_000


def hub_client() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub.constants
    import huggingface_hub.utils

    return huggingface_hub


def read_hub_rows(ref: str, rows: Rows) -> Iterator[Row]:
    """Read the rows of `REPO`, `REPO:SPLIT` or `REPO:CONFIG/SPLIT`."""
    repo, _, part = ref.rpartition(":") if ":" in ref and not Path(ref).is_dir() else (ref, "", "")
    config, _, split = part.rpartition("/")
    folder = user_path(repo)
    names, fetch = _folder_files(folder) if folder.is_dir() else _hub_files(repo)
    data = sorted(name for name in names if _is_data(PurePosixPath(name)))
    splits = _splits(data, _card_config(repo, fetch("README.md") if "README.md" in names else None, config))
    if not splits:
        raise Refusal("E_REFUSAL", f"{repo} has no data files", f"convert them to one of {', '.join(SUFFIXES)}")
    split = split or "train"
    usual_name = next((name for name, words in _SPLIT_WORDS.items() if split in words.split("|")), split)
    if not (files := splits.get(split) or splits.get(usual_name)):
        raise Refusal("E_NOT_FOUND", f"{repo} has no split {split!r}", f"give {repo}:SPLIT; {nearest(split, splits)}")
    return (row for name in files for row in read_rows(fetch(name), rows))


def _folder_files(folder: Path) -> tuple[list[str], Fetch]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()], folder.joinpath


def _hub_files(repo: str) -> tuple[list[str], Fetch]:
    hub = hub_client()

    def ask(call: Callable[..., Any], *args: str, **options: Any) -> Any:
        try:
            return call(repo, *args, repo_type="dataset", **options)
        except Exception as error:
            cause = f"{repo} is not a folder, and the hub did not give it: {type(error).__name__}"
            fix = "check the name and the network; a private one needs HF_TOKEN"
            raise Refusal("E_NOT_FOUND", cause, fix) from error

    info = ask(hub.repo_info, timeout=20)
    names = [file.rfilename for file in info.siblings or ()]
    return names, lambda name: Path(ask(hub.hf_hub_download, name, revision=info.sha))


def _is_data(name: PurePosixPath) -> bool:
    hidden = any(part.startswith((".", "__", "cache-")) for part in name.parts)
    return name.suffix.lower() in SUFFIXES and name.name not in _NOT_DATA and not hidden


def _card_config(repo: str, card: Path | None, name: str) -> Json:
    import yaml

    from monte_core.tables.yaml_text import Unwanted, load_yaml

    header = card and re.match(r"\s*---\n(.*?)\n---", card.read_text("utf-8-sig", "replace"), re.DOTALL)
    try:
        content = load_yaml(header[1], most_values=_MOST_IN_A_CARD, plain=False) if header else None
        listed = (content or {}).get("configs", [])
        configs: dict[str, Json] = {str(config["config_name"]): config for config in listed}
    except Unwanted as unwanted:
        raise Refusal("E_REFUSAL", f"the header of {card} {unwanted.fault}", unwanted.fix) from None
    except (yaml.YAMLError, AttributeError, LookupError, TypeError) as error:
        raise Refusal("E_REFUSAL", f"the configs in {card} cannot be read", "correct its YAML header") from error
    if not name and len(configs) <= 1:
        return next(iter(configs.values()), {})
    name = name or next((key for key, config in configs.items() if config.get("default")), "default")
    if name not in configs:
        fix = f"give {repo}:CONFIG/SPLIT; {nearest(name, configs)}"
        raise Refusal("E_NOT_FOUND", f"{repo} has no config {name!r}", fix)
    return configs[name]


def _splits(data: list[str], config: Json) -> dict[str, list[str]]:
    folder = PurePosixPath(_text(config.get("data_dir") or ""))

    def matching(patterns: str | list[str]) -> list[str]:
        globs = [str(folder / _text(pattern)).replace("**/", "*") for pattern in _listed(patterns)]
        return [name for name in data if any(fnmatch.fnmatchcase(name, glob) for glob in globs)]

    splits: dict[str | None, list[str]]
    if declared := config.get("data_files"):
        if all(isinstance(entry, dict) for entry in _listed(declared)):
            splits = {_text(entry.get("split") or ""): matching(entry.get("path", [])) for entry in _listed(declared)}
        else:
            splits = {"train": matching(declared)}
    else:
        splits = {}
        for name in matching("*"):
            splits.setdefault(_split_of(name), []).append(name)
        if list(splits) == [None]:
            splits["train"] = splits[None]
    return {split: names for split, names in splits.items() if split and names}


def _split_of(name: str) -> str | None:
    """Guess a file's split from its name. One that fits two splits goes to the held-out one."""
    if shard := re.fullmatch(r"data/(\w+)-\d{5}-of-\d{5}.*", name):
        return shard[1]
    for split, words in reversed(_SPLIT_WORDS.items()):
        if re.search(rf"(^|[-._ /\d])({words})[-._ /\d]", name):
            return split
    return None


def _text(value: Any) -> str:
    """Return a card's path or split as text, since YAML reads one such as 2024 as a number."""
    if isinstance(value, list | dict):
        raise Refusal("E_REFUSAL", f"the dataset's card has {value!s:.60} for a path or a split", "correct README.md")
    return str(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
