"""Rows that repeat a long system prompt are stored compressed, and read as any others."""

import json
import lzma
import shlex
from pathlib import Path

import attrs
import pytest

from monte_core.ledger.encoding import encode
from monte_core.ledger.hashing import hash_file
from monte_core.ledger.manifests import Ref, read_manifest
from monte_core.testing import Monte
from support.lab import Lab, questions, write_rows

LABELS = "\n".join(f"category_{number:04}" for number in range(2000))


def add(monte, name, *words):
    Path("system.txt").write_text(LABELS)
    rows = write_rows(Path(f"{name}.jsonl"), questions(name, 40))
    return monte.json(*words, rows, "--as", name, "--system-file", "system.txt")


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir())


@pytest.mark.parametrize("words", [("env", "add", "--eval"), ("dataset", "add", "--from-file")])
def test_the_fingerprint_is_that_of_the_plain_rows(monte, monkeypatch, words):
    packed = add(monte, "long", *words)
    [stored] = Path(packed["path"]).glob("*.jsonl.xz")
    again = monte.json(*words, stored, "--as", "again")
    monkeypatch.setattr("monte_core.ledger.packing._LEAST_BYTES", 2**40)
    plain = add(monte, "long", *words)

    assert size(packed["path"]) < 20_000 < 10**6 < size(plain["path"])
    assert len({(one["fingerprint"], one["rows_hash"]) for one in (packed, again, plain)}) == 1


def test_the_commands_that_quickstart_prints_name_the_packed_parts(monte):
    Path("system.txt").write_text(LABELS)
    rows = write_rows(Path("all.jsonl"), questions("all", 80))
    flags = ["--model", "m/m", "--serving", "mock", "--system-file", "system.txt", "--no-fair", "--no-general"]
    adding = monte.json("quickstart", rows, "--name", "q", *flags)["steps"][3]["command"]
    part = shlex.split(adding)[4]
    assert part.endswith("train.jsonl.xz") and Path(part).is_file()


@pytest.mark.heavy
def test_a_server_a_grader_file_and_a_trainer_on_another_machine_get_the_whole_prompt(monte, tmp_path):
    Path("g.py").write_text("def grade(task, answer):\n    return float('category_1999' in str(task))\n")
    lab = Lab(monte, tmp_path, own=True)
    for name in ("dev", "test"):
        add(monte, name, "env", "add", "--grader", "g.py", "--eval")
    add(monte, "train", "dataset", "add", "--from-file")
    lab.init()
    lab.monte = Monte(monte.root.with_name("other"), {"MONTE_VAULT": str(monte.root / "vault")})

    assert lab.loop()["runs"][-1]["results"][0]["score"] == 1
    assert lab.noted("requests")[-1]["messages"][0] == {"role": "system", "content": LABELS}
    assert json.loads(lab.noted("jobs")[-1]["lines"][0])["messages"][0]["content"] == LABELS
    lab.monte.ok("fsck")


def test_other_rows_cannot_pass_under_the_fingerprint(lab, monte, refuses):
    folder = Path(add(monte, "dev", "env", "add", "--eval")["path"])
    lab.init()
    manifest, packed = read_manifest(monte.root, Ref.exam("dev@2")), folder / "tasks.jsonl.xz"
    packed.write_bytes(lzma.compress(lzma.decompress(packed.read_bytes()).replace(b"label-1", b"label-2")))
    refuses(["eval", "x", "--yes"], "E_PREFLIGHT", "tasks.jsonl.xz has changed", "install")
    (folder / "manifest.json").write_bytes(encode(attrs.evolve(manifest, files={packed.name: hash_file(packed)})))
    refuses(["eval", "x", "--yes"], "E_PREFLIGHT", "holds other rows", "install")


def test_a_damaged_archive_is_refused(monte, refuses):
    for data in (b"not xz", lzma.compress(b'{"prompt": "a", "answer": "b"}\n')[:-20]):
        Path("rows.jsonl.xz").write_bytes(data)
        refuses(["env", "add", "--eval", "rows.jsonl.xz", "--as", "e"], "E_REFUSAL", "cannot read", "check the file")
