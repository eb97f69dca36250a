"""`monte push` and `monte pull` of one large checkpoint on MinIO, against a bare s3fs copy.

    python benchmarks/transfer.py [--gb 2] [--rounds 2]

Each side is a whole process, and the best round counts. monte also hashes and flushes what it downloads.
It needs `make tools`, and five times the checkpoint's size in free space.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from monte_core.testing import Monte
from support.lab import Lab
from support.minio import running_minio

TRAINER = """
import json, random, sys
from pathlib import Path
job = json.loads(Path(sys.argv[1]).read_text())
block = random.Random(0).randbytes(10**6)
with Path(job["output"], "model.safetensors").open("wb") as file:
    for _ in range(job["settings"]["megabytes"]):
        file.write(block)
"""
BARE = "import s3fs, sys; getattr(s3fs.S3FileSystem(), sys.argv[1])(*sys.argv[2:])"


def measure(env, *arguments):
    """Seconds and peak megabytes."""
    os.sync()  # Or this process would pay for the last one's writes.
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], env=os.environ | env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, arguments
    return time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--gb", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, running_minio(folder := Path(name)) as minio:
        env = minio.new_bucket() | {"AWS_CONFIG_FILE": os.devnull}
        lab = Lab(Monte(folder / "ann", env), folder, own=True).init()
        lab.eval()
        (folder / "trainer.py").write_text(TRAINER)
        command = shlex.join([sys.executable, str(folder / "trainer.py"), "{job}"])
        lab.trainer = ["--trainer", "command", "--set", f"command={command}"]
        lab.train("--set", f"megabytes={int(options.gb * 1000)}")
        [weights] = folder.glob("ann/**/model.safetensors")
        ann, bob = ({**env, "MONTE_LOCAL": str(folder / root)} for root in ("ann", "bob"))
        vault, rounds = env["MONTE_VAULT"], []
        for _ in range(options.rounds):
            shutil.rmtree(folder / "bob", ignore_errors=True)
            Monte(folder / "bob", env).ok("sync")
            bare_up = measure(env, "-c", BARE, "put_file", weights, f"{vault}/bare")
            up = measure(ann, "-m", "monte_core", "push", "x")
            bare_down = measure(env, "-c", BARE, "get_file", f"{vault}/bare", folder / "bare")
            (folder / "bare").unlink()
            down = measure(bob, "-m", "monte_core", "pull", "x")
            [pulled] = folder.glob("bob/**/model.safetensors")
            assert pulled.stat().st_size == weights.stat().st_size
            stored = minio.files.find(vault, detail=True)
            minio.files.rm([key for key, info in stored.items() if info["size"] == weights.stat().st_size])
            rounds.append((up, bare_up, down, bare_down))
    best = [(min(one[0] for one in step), max(one[1] for one in step)) for step in zip(*rounds, strict=True)]
    both = [(best[side][0] + best[side + 2][0], max(best[side][1], best[side + 2][1])) for side in (0, 1)]
    print(f"{options.gb:g} GB, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for title, (ours, bare) in {"up": best[:2], "down": best[2:], "both": both}.items():
        sides = f"monte {ours[0]:5.1f} s {ours[1]:4.0f} MB   s3fs {bare[0]:5.1f} s {bare[1]:4.0f} MB"
        print(f"{title:5} {sides}   ratio {ours[0] / bare[0]:.2f}")


if __name__ == "__main__":
    main()
