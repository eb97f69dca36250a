"""Hashing a checkpoint of eight 256 MiB shards from the page cache, against `hashlib.file_digest` on one thread."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measuring import verdict
from monte_core.ledger.hashing import hash_folder
from monte_core.ledger.index import Index


def one_thread(folder: Path) -> list[str]:
    digests = []
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            digests.append(f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")
    return digests


def fastest(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder, index = Path(temporary, "checkpoint"), Index(Path(temporary))
        folder.mkdir()
        for shard in range(8):
            (folder / f"model-{shard}.safetensors").write_bytes(os.urandom(2**20) * 256)
        assert one_thread(folder) == [file.hash for file in hash_folder(folder, index).values()]
        theirs, ours = fastest(lambda: one_thread(folder)), fastest(lambda: hash_folder(folder, None))
        again = fastest(lambda: hash_folder(folder, index))
    print(f"monte {2048 / ours:.0f} MiB/s, one thread {2048 / theirs:.0f} MiB/s; unchanged, {again * 1000:.0f} ms")
    print(f"  {theirs / ours:.2f} times faster (at least 1.5: {verdict(theirs / ours >= 1.5)})")
