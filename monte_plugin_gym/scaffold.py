"""`env create`: a working resources server, with a dev and a test config."""

import json
import random
from pathlib import Path

from monte_core.api import Json, Refusal
from monte_plugin_gym.sources import user_roots

_LONGEST_NAME = 100
_ROWS = {"train": 200, "dev": 50, "test": 50}


def create(name: str) -> Json:
    if len(name) > _LONGEST_NAME:
        raise Refusal("E_REFUSAL", f"the name has more than {_LONGEST_NAME} characters", "choose a shorter one")
    root = user_roots()[0]
    server, benchmark = root / "resources_servers" / name, root / "benchmarks" / name
    for folder in (server, benchmark):
        if folder.exists():
            raise Refusal("E_REFUSAL", f"{folder} already exists", "choose another name, or remove that folder")
    files = {
        server / "app.py": _template("app.py", name),
        server / f"configs/{name}.yaml": _template("server.yaml", name),
        **{server / f"data/{split}.jsonl": rows for split, rows in _example_rows().items()},
        benchmark / "config.yaml": _template("benchmark.yaml", name).replace("@SPLIT@", "dev"),
        benchmark / "test.yaml": _template("benchmark.yaml", name).replace("@SPLIT@", "test"),
        benchmark / "prepare.py": _template("prepare.py", name),
    }
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    except OSError as error:
        raise Refusal("E_REFUSAL", f"cannot write under {root}: {error.strerror}", "set MONTE_GYM_ROOTS") from error
    return {
        "path": str(server),
        "files": ["app.py", f"configs/{name}.yaml", "data/"],
        "eval_configs": str(benchmark),
        "next": "Write the verify method in app.py, then add it with monte env add.",
    }


def _template(file: str, name: str) -> str:
    return (Path(__file__).parent / "template" / f"{file}.in").read_text().replace("@NAME@", name)


def _example_rows() -> dict[str, str]:
    """Sums, none of which is in two splits."""
    sums = [(small, large) for large in range(30) for small in range(large + 1)]
    random.Random(0).shuffle(sums)

    def row(small: int, large: int) -> str:
        prompt = [{"role": "user", "content": f"What is {small} + {large}?"}]
        return json.dumps({"responses_create_params": {"input": prompt}, "expected_answer": str(small + large)}) + "\n"

    return {split: "".join(row(*sums.pop()) for _ in range(count)) for split, count in _ROWS.items()}
