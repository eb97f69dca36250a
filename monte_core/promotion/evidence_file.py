"""`monte-evidence.json`: its statistics, and checking a promoted folder against it with nothing else at hand.

Its checksum shows damage and careless edits. It is not a signature.

`monte verify` recomputes the hashes and the statistics. It also fails on a key that the evidence has twice, on the base
model's own weights, and on any added file but those that git, macOS and the Hugging Face hub leave: `.git`,
`.gitattributes`, `.DS_Store`, `.huggingface` and `.cache/huggingface`.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import attrs

from monte_core import views
from monte_core.api import Json, Refusal
from monte_core.catalog.origin import EVIDENCE as EVIDENCE
from monte_core.catalog.seen import PROMPTS
from monte_core.evidence.conclusions import WORDING, Alternative, claim_sentence, proves_gain, unanswered_by
from monte_core.evidence.label_metrics import METRICS, Labelled, Metric
from monte_core.evidence.records import BASE, RIVAL, TARGET, UNKNOWN, File, Unanswered, hash_files, hash_json
from monte_core.evidence.statistics import Delta, Range, Scores, TaskScore, paired, single
from monte_core.ledger.encoding import FORMAT, stored_form
from monte_core.ledger.hashing import Change, changes_between, hash_folder
from monte_core.results.summaries import delta_view, strongest_view
from monte_core.tables.prompts import SYSTEM_FILE

CARD = "README.md"
_OF_TOOLS = (".git", ".gitattributes", ".cache/huggingface", ".huggingface")
"""What git and the Hugging Face hub add to a folder. No loader reads these."""
_MOST_SHOWN = 10


def promoted_path(path: str, evidence: Json) -> str:
    """Return where a checkpoint's file goes: it steps aside for one of the same name that `promote` writes."""
    taken = path in (CARD, EVIDENCE) or (path == SYSTEM_FILE and "system" in evidence) or path in _extras(evidence)
    return f"checkpoint-{path}" if taken else path


def _extras(evidence: Json) -> dict[str, str]:
    """Return the hashes of a converted file and its companions, of an adapter, and of the prompt keys."""
    parts = (evidence[part]["files"] for part in ("converted", "adapter", "prompts") if part in evidence)
    return {path: file["hash"] for files in parts for path, file in files.items()}


def claim_plan(evidence: Json) -> Json:
    plan: Json = evidence["evals"][0]["plan"]
    return plan


def claimed_file(evidence: Json) -> Json:
    attempt = claim_plan(evidence)["claim"]["attempt"]
    return next((ticket.get("converted", {}) for ticket in evidence["tickets"] if ticket["attempt"] == attempt), {})


def claim_made_on(evidence: Json) -> str:
    return next(iter(claimed_file(evidence)), "the unquantised weights")


def training_data(evidence: Json) -> str:
    """Say whether the lineage's data was all `checked` for overlap with the exams, or some is `unknown`."""
    return UNKNOWN if any(chunk["plan"]["source"] == UNKNOWN for chunk in evidence["lineage"]) else "checked"


def with_checksum(evidence: Json) -> Json:
    return {**stored_form(evidence), "checksum": hash_json(evidence)}


def concluded(evidence: Json) -> Json:
    """Add to evidence, perhaps an older release's, what follows from it."""
    exams = list(map(_with_whole_deltas, evidence["exams"]))
    derived = {"exams": exams, "wording": WORDING, "training_data": training_data(evidence)}
    return evidence | _conclusion(evidence) | derived


def exam_evidence(name: str, scores: dict[str, Scores], declared: Range, repeats: int, metric: Metric | None) -> Json:
    """List each side's reward on each task of an exam, with the statistics that follow."""
    tasks: list[Json] = [
        {
            "id": task,
            "cluster": own.cluster,
            "rewards": {subject: side[task].reward for subject, side in scores.items()},
            "truncated": [subject for subject, side in scores.items() if side[task].truncated],
        }
        for task, own in sorted(scores[TARGET].items())
    ]
    if metric:
        _add_labels(tasks, scores)
    exam = {"exam": name, "range": declared, "tasks": tasks}
    return {**exam, **_statistics(exam, repeats, metric)}


def _add_labels(tasks: list[Json], scores: dict[str, Scores]) -> None:
    """Give each task its label and what each side named, as numbers, so that no sealed text is written."""
    labelled = {
        name: {task: own.labelled for task, own in side.items() if own.labelled} for name, side in scores.items()
    }
    labels = sorted({one.label for one in labelled[TARGET].values()})
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
    for task in tasks:
        task["label"] = numbers[labelled[TARGET][task["id"]].label]
        task["named"] = {name: list(map(numbers.get, side[task["id"]].named)) for name, side in labelled.items()}


def _labelled(task: Json, side: str) -> Labelled | None:
    if "label" not in task:
        return None
    # Padded, so that they sort as the labels did.
    return Labelled(f"{task['label']:09}", tuple(None if one is None else f"{one:09}" for one in task["named"][side]))


def metric_of(evidence: Json, exam: Json) -> Metric | None:
    """Return the metric that was frozen for an exam, or None for the mean reward."""
    frozen = {one["name"]: one.get("metric", "reward") for one in evidence["measurement"]["exams"]}
    return METRICS[frozen[exam["exam"]]]


def alternatives_of(evidence: Json, exam: Json) -> list[Alternative]:
    """List an exam's rivals, with their unanswered tasks if the claim was held to those."""
    deltas = _deltas(exam)
    counts = exam["unanswered"] if claim_plan(evidence)["claim"].get("needs_answers") else None
    return [
        Alternative(
            rival["name"],
            rival.get("title", f"the rival {rival['name']}"),
            exam["scores"][side],
            deltas[side],
            None if counts is None else Unanswered(**counts[side]),
            rival.get("again"),
        )
        for rival in evidence["measurement"]["rivals"]
        if (side := RIVAL + rival["name"]) in deltas
    ]


def _conclusion(evidence: Json) -> Json:
    """Derive the strongest alternative and the claim's sentence from the deciding exam's statistics."""
    exam, repeats = evidence["exams"][0], claim_plan(evidence)["repeats"]
    deltas, alternatives = _deltas(exam), alternatives_of(evidence, exam)
    unfinished = max(exam.get("base_unfinished", 0), sum(BASE in task["truncated"] for task in exam["tasks"]))
    answers, metric = len(exam["tasks"]) * repeats, metric_of(evidence, exam)
    sentence = claim_sentence(deltas[BASE], alternatives, unfinished=unfinished, answers=answers, metric=metric)
    return {"strongest": strongest_view(alternatives), "conclusion": sentence}


def _deltas(exam: Json) -> dict[str, Delta]:
    """Read an exam's stated deltas. What older evidence does not state follows from the rest."""
    return {side: Delta(**delta) for side, delta in exam["deltas"].items()}


def _with_whole_deltas(exam: Json) -> Json:
    return {**exam, "deltas": {side: attrs.asdict(delta) for side, delta in _deltas(exam).items()}}


def _statistics(exam: Json, repeats: int, metric: Metric | None) -> Json:
    """Compute the scores, and the checkpoint's delta against each other side, from the per-task entries alone."""
    declared = (exam["range"][0], exam["range"][1]) if exam["range"] else None
    sides: dict[str, Scores] = {
        name: {
            task["id"]: TaskScore(
                task["rewards"][name], task["cluster"], name in task["truncated"], _labelled(task, name)
            )
            for task in exam["tasks"]
        }
        for name in exam["tasks"][0]["rewards"]
    }
    rules: Json = {"repeats": repeats, "declared": declared, "metric": metric}
    return {
        "scores": {name: single(side, **rules).value for name, side in sides.items()},
        "deltas": {
            name: attrs.asdict(paired(side, sides[TARGET], **rules)) for name, side in sides.items() if name != TARGET
        },
    }


def verify(folder: Path) -> views.Verification:
    return read_verified(folder)[1]


def read_verified(folder: Path) -> tuple[Json, views.Verification]:
    """Return a promoted folder's evidence and what it shows, once the folder is found to match it."""
    if not folder.is_dir():
        raise Refusal("E_NOT_FOUND", f"{folder} is not a folder", "name a folder that monte promote wrote")
    fix = "promote it again"
    try:
        evidence = json.loads((folder / EVIDENCE).read_bytes(), object_pairs_hook=_without_repeats)
        if evidence["format"] > FORMAT:
            cause = f"{EVIDENCE} has format {evidence['format']}, from a newer monte"
            raise Refusal("E_VERIFICATION", cause, "upgrade monte")
        changes, faults = _changed_files(folder, evidence), _evidence_problems(evidence)
        if not (problems := [*faults, *map(str, changes)]):
            return evidence, _verification(folder, evidence)
        if not faults and all(change.kind == "was added" for change in changes):
            fix = "remove what was added, or promote it again"
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        problems = [f"{EVIDENCE} is missing or is not evidence"]
    except Refusal as refusal:
        raise Refusal("E_VERIFICATION", refusal.cause, refusal.fix) from refusal
    if len(problems) > _MOST_SHOWN:
        problems[_MOST_SHOWN:] = [f"and {len(problems) - _MOST_SHOWN:,} more"]
    raise Refusal("E_VERIFICATION", f"{folder} does not verify: {'; '.join(problems)}", fix)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """Refuse a repeated key: a person reads the first, and the checksum covers only the last."""
    if len(values := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Refusal("E_VERIFICATION", f"{EVIDENCE} has the key {key[:60]!r} twice in one object", "promote it again")
    return values


def _verification(folder: Path, evidence: Json) -> views.Verification:
    conclusion = _conclusion(evidence)
    deciding = evidence["exams"][0]
    deltas = {side: delta_view(delta) for side, delta in _deltas(deciding).items()}
    return {
        "experiment": evidence["experiment"],
        "checkpoint": evidence["checkpoint"],
        "path": str(folder),
        "verified": True,
        "files": len(evidence["files"]),
        "exam": deciding["exam"],
        "metric": metric_of(evidence, deciding) or "reward",
        "delta": deltas[BASE],
        "rivals": {side.removeprefix(RIVAL): delta for side, delta in deltas.items() if side != BASE},
        "strongest": conclusion["strongest"],
        "conclusion": conclusion["conclusion"],
        "training_data": training_data(evidence),
        "converted": _converted_view(evidence["converted"]) if "converted" in evidence else None,
        "adapter": "adapter" in evidence,
    }


def _converted_view(converted: Json) -> views.Converted:
    comparison: views.FormComparison | None = None
    if exam := converted["comparison"]:
        delta = _deltas(exam)[BASE]
        comparison = {
            "exam": exam["exam"],
            "tasks": len(exam["tasks"]),
            "score": exam["scores"][TARGET],
            "claimed_score": exam["scores"][BASE],
            "delta": delta_view(delta),
            "flipped": (delta.won or 0) + (delta.lost or 0),
            "changed": exam["changed"],
        }
    return {
        "file": converted["file"],
        "files": sorted(converted["files"]),
        "claim_made_on": converted["claim_made_on"],
        "comparison": comparison,
    }


def _changed_files(folder: Path, evidence: Json) -> list[Change]:
    weights = {promoted_path(path, evidence): file["hash"] for path, file in evidence["files"].items()}
    expected = weights | {CARD: evidence["card"]} | ({SYSTEM_FILE: evidence["system"]} if "system" in evidence else {})
    expected |= _extras(evidence)
    paths = [path for path in _contents(folder, folder, expected) if path != EVIDENCE]
    hashed = hash_folder(folder, None, (path for path in paths if path in expected and (folder / path).is_file()))
    return changes_between(expected, {path: hashed[path].hash if path in hashed else "unread" for path in paths})


def _contents(folder: Path, below: Path, expected: Collection[str]) -> Iterator[str]:
    """List every file, hidden ones and Python's caches too. A link to a folder that nothing expects is not entered."""
    for entry in below.iterdir():
        path = entry.relative_to(folder).as_posix()
        if path in _OF_TOOLS or entry.name == ".DS_Store":
            continue
        if entry.is_dir() and (not entry.is_symlink() or any(one.startswith(f"{path}/") for one in expected)):
            yield from _contents(folder, entry, expected)
        else:
            yield path


def _evidence_problems(evidence: Json) -> list[str]:
    body = {key: value for key, value in evidence.items() if key != "checksum"}
    measurement, claim = evidence["measurement"], claim_plan(evidence)
    needed = [BASE, *(RIVAL + name for name in measurement["must_beat"] if name not in claim.get("left_out", ()))]
    plans = [run["plan"] for run in evidence["evals"]]
    base_weights = [measurement["weights"], *(plan["weights"] for plan in plans if plan["checkpoint"] is None)]
    checks = {
        f"{EVIDENCE} fails its checksum": hash_json(body) == evidence["checksum"],
        "the files are not those that the claim scored": claim["weights"]
        == hash_files({path: File(**file) for path, file in evidence["files"].items()}),
        "the claimed weights are the base model's own": claim["weights"] not in base_weights,
        "the exams are not those of the claim": [(exam["name"], exam["tasks"]) for exam in claim["exams"]]
        == [(exam["exam"], len({task["id"] for task in exam["tasks"]})) for exam in evidence["exams"]],
        "the claim is not an improvement": all(proves_gain(_deltas(evidence["exams"][0])[name]) for name in needed),
        "a rival that had to be beaten gave too few answers": not any(
            RIVAL + name in needed for name in unanswered_by(alternatives_of(evidence, evidence["exams"][0]))
        ),
    }
    for run in evidence["lineage"] + evidence["evals"]:
        checks[f"the plan of {run['run']} fails its hash"] = hash_json(run["plan"]) == run["config_hash"]
    if "training_data" in evidence:
        checks["the training data is not as stated"] = evidence["training_data"] == training_data(evidence)
    if "prompts" in evidence:
        files, checked = evidence["prompts"]["files"], evidence["prompts"]["checked"]
        checks["the prompt hashes are not as stated"] = list(files) == [PROMPTS] and isinstance(checked, bool)
    converted = evidence.get("converted")
    comparison = converted and converted["comparison"]
    shipped = {converted["file"]: converted["files"][converted["file"]]} if converted else {}
    if converted:
        checks["the claim was not made on what is stated"] = converted["claim_made_on"] == claim_made_on(evidence)
    if not comparison:
        checks["the converted file is not the one that the claim scored"] = shipped == claimed_file(evidence)
    for exam in (*evidence["exams"], *filter(None, [comparison])):
        recomputed = _statistics(exam, claim["repeats"], metric_of(evidence, exam))
        stated = _with_whole_deltas(exam)
        checks[f"the statistics of {exam['exam']} do not follow from its rewards"] = _agree(recomputed, stated)
    if "wording" in evidence:
        derived = _conclusion(evidence)
        checks["the strongest alternative is not the one stated"] = _agree(derived["strongest"], evidence["strongest"])
        # The second wording only added sentences for what the first never met.
        same_words = evidence["wording"] not in (1, WORDING) or derived["conclusion"] == evidence["conclusion"]
        checks["the conclusion does not follow from the rewards"] = same_words
    return [problem for problem, holds in checks.items() if not holds]


def _agree(recomputed: Any, stated: Any) -> bool:
    """Say whether two values are equal up to the last digits, which may differ between machines."""
    if isinstance(recomputed, dict):
        return all(_agree(value, stated[key]) for key, value in recomputed.items())
    if isinstance(recomputed, float) and stated is not None:
        return math.isclose(recomputed, stated, rel_tol=1e-9, abs_tol=1e-12)
    return bool(recomputed == stated)
