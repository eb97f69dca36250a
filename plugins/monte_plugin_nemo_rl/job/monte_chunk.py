"""Train, verify and export one chunk. Exit 0 means that the checkpoint is complete."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def native_step(folder: str, step: int, chunk: dict[str, Any]) -> Path:
    return Path(folder, "state", f"step_{step - chunk['stage_start']}")


def check_resumable(step: Path, backend: str) -> None:
    """Exit unless the step's folder has all that resuming needs. Without its optimizer, NeMo RL only warns."""
    optimizer = "policy/weights/iter_0000000" if backend == "megatron" else "policy/optimizer"
    for needed in ("training_info.json", "train_dataloader.pt", "policy/weights", optimizer):
        if not (step / needed).exists():
            sys.exit(f"The checkpoint lacks {step.parent.name}/{step.name}/{needed}.")


def train(chunk: dict[str, Any]) -> None:
    """Train in a new folder that holds only the parent's step, since NeMo RL resumes from the highest one there."""
    link = native_step(chunk["output"], chunk["start_step"], chunk)
    link.parent.mkdir()
    if chunk["resume_from"]:
        parent = native_step(chunk["resume_from"], chunk["start_step"], chunk)
        check_resumable(parent, chunk["backend"])
        link.symlink_to(parent)
    search = [str(Path.cwd()), str(HERE), str(HERE / "gym"), *filter(None, [os.environ.get("PYTHONPATH")])]
    try:
        run("monte_train.py", PYTHONPATH=os.pathsep.join(search))
    finally:
        link.unlink(missing_ok=True)


def verify(chunk: dict[str, Any]) -> Path:
    """Check the chunk and return its last step's folder. NeMo RL exits 0 even if it stops early or learns nothing."""
    step = native_step(chunk["output"], chunk["end_step"], chunk)
    if not step.is_dir():
        sys.exit(f"NeMo RL left no checkpoint at step {chunk['end_step']}.")
    check_resumable(step, chunk["backend"])
    lines = [json.loads(line) for line in Path(chunk["metrics"]).read_text().splitlines()]
    if [line["step"] for line in lines] != list(range(chunk["start_step"] + 1, chunk["end_step"] + 1)):
        sys.exit(f"NeMo RL did not train exactly steps {chunk['start_step'] + 1} to {chunk['end_step']}.")
    if not any(line["tokens"] for line in lines):
        sys.exit("The chunk learned from nothing: every row was longer than max_length.")
    if not math.isfinite(lines[-1]["loss"]):
        sys.exit(f"The chunk ended on a loss of {lines[-1]['loss']}; lower lr.")
    return step


def run(script: str, *args: str, **env: str) -> None:
    """Run a script in a process of its own, so that training has let go of its memory before the export."""
    if code := subprocess.call([sys.executable, str(HERE / script), *args], env=os.environ | env):
        sys.exit(code if code > 0 else f"{script} was killed by signal {-code}.")


if __name__ == "__main__":
    chunk = json.loads((HERE / "chunk.json").read_text())
    train(chunk)
    run("monte_export.py", str(verify(chunk)))
