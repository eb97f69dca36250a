"""The evidence in a promoted folder."""

import contextlib
import json
import shutil

import pytest

from monte_core.evidence.records import hash_json
from monte_core.promotion.evidence_file import EVIDENCE, verify
from support.fuzzing import edited, fuzz, reshaped, succeeds
from support.tools import CHECKOUT

RELEASED = CHECKOUT / "tests/compat/release-2/promoted"
KEYS = ["wording", "system", "label", "named", "metric", "left_out", "base_unfinished", "title", "range", "cluster"]


def resealed(evidence):
    """Renew the hashes, so that a change gets past them."""
    for runs in (evidence.get("lineage"), evidence.get("evals")):
        for run in runs if isinstance(runs, list) else ():
            if isinstance(run, dict) and "plan" in run:
                run["config_hash"] = hash_json(run["plan"])
    return {**evidence, "checksum": hash_json({key: part for key, part in evidence.items() if key != "checksum"})}


def labelled(evidence):
    """The same evidence, as if a metric of labels had decided."""
    evidence = json.loads(json.dumps(evidence))
    for exam in evidence["measurement"]["exams"]:
        exam["metric"] = "macro_f1"
    for number, task in enumerate(evidence["exams"][0]["tasks"]):
        named = {side: [number % 2 if reward else None] for side, reward in task["rewards"].items()}
        task |= {"label": number % 2, "named": named}
    return evidence


def changed(chance, original):
    if chance.random() < 0.2:
        return edited(chance, json.dumps(original).encode())
    sample = labelled(original) if chance.random() < 0.1 else original
    # Each part gets its turn, however few values it has.
    part = chance.choice([*sample, "exams", "exams", "exams", "evals", "measurement"])
    evidence = {key: kept for key, kept in sample.items() if key != part} | reshaped(chance, {part: sample[part]}, KEYS)
    try:
        return json.dumps(resealed(evidence)).encode()
    except ValueError:
        return json.dumps(evidence).encode()  # It holds a value that has no hash.


@pytest.mark.parametrize(("through", "inputs"), [("library", 150), ("command", 30)])
def test_evidence_verifies_or_is_refused(monte, tmp_path, through, inputs):
    folder = shutil.copytree(RELEASED, tmp_path / "promoted")
    original = json.loads((folder / EVIDENCE).read_bytes())

    def takes(content):
        (folder / EVIDENCE).write_bytes(content)
        return verify(folder) if through == "library" else succeeds(monte, "verify", folder)

    fuzz(lambda chance: changed(chance, original), takes, inputs=inputs, share=0.15)


def test_evidence_of_a_converted_file_verifies_or_is_refused(packed, monte, tmp_path):
    monte.ok("convert", packed.promoted(), "--quant", "q3", "--dest", folder := tmp_path / "small")
    original = json.loads((folder / EVIDENCE).read_bytes())

    def takes(evidence):
        with contextlib.suppress(ValueError):  # It holds a value that has no hash.
            evidence = resealed(evidence)
        (folder / EVIDENCE).write_text(json.dumps(evidence))
        return succeeds(monte, "verify", folder)

    parts = {part: original[part] for part in ("converted", "tickets", "training_data")}
    fuzz(lambda chance: original | reshaped(chance, parts, ["adapter", "comparison"]), takes, inputs=40, share=0.1)
