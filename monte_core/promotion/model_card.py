"""The promoted model's README, as a Hugging Face model card. All that it says comes from the evidence."""

import itertools
from collections.abc import Iterator, Sequence

from monte_core.api import Json
from monte_core.api._hosted_fields import sent_in_words
from monte_core.catalog.seen import PROMPTS
from monte_core.evidence.conclusions import unanswered_by, unanswered_in_words
from monte_core.evidence.label_metrics import TITLES
from monte_core.evidence.provenance import PROVENANCE, provenance_in_words
from monte_core.evidence.records import BASE, RIVAL, TARGET, UNKNOWN, Unanswered, bare_name
from monte_core.promotion.evidence_file import alternatives_of, claim_plan, metric_of, training_data
from monte_core.promotion.markdown import change, listed, table, text
from monte_core.promotion.usage import usage

_VERDICTS = {"better": "better", "worse": "worse", "unclear": "not shown better"}


def model_card(evidence: Json) -> str:
    measurement, exam = evidence["measurement"], evidence["exams"][0]
    sections = [
        f"---\n{_metadata(evidence)}\n---",
        f"# {text(evidence['experiment'])}",
        f"**{text(evidence['conclusion'])}**",
        f"Post-trained from {text(measurement['model_label'])}. On {len(exam['tasks']):,} sealed tasks it scores "
        f"{exam['scores'][TARGET]:.3f}, against {exam['scores'][BASE]:.3f} for the base model: "
        f"a paired gain of {change(exam['deltas'][BASE])}.",
        *_converted(evidence),
        *usage(evidence),
        "## Training",
        table(("Steps", "Method", "Trainer", "Data", "Rows", "Data fingerprint", "Settings"), _stages(evidence)),
        *_labelling(evidence),
        "## Evaluation",
        table(("Sealed exam", "Against", "Its score", "This model", "Delta", "Verdict"), _comparisons(evidence)),
        "\n".join(f"- {text(line)}" for line in _conditions(evidence)),
        "## Limits",
        "\n".join(f"- {line}" for line in _limits(evidence)),
        "## Evidence",
        "`monte-evidence.json` holds the plans, the lineage, each file's hash and each task's reward, without the "
        "sealed text. `monte verify .` recomputes the hashes and the statistics offline.",
    ]
    if "prompts" in evidence:
        sections.append(
            f"`{PROMPTS}` holds a hash of each prompt that was trained on or examined, and no text, so that a later "
            "round can keep them out of its sealed exam."
        )
    return "\n\n".join(sections) + "\n"


def _metadata(evidence: Json) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    measurement = evidence["measurement"]
    pinned = {exam["name"]: exam for exam in measurement["exams"]}
    results = [
        EvalResult(
            task_type="text-generation",
            dataset_type=bare_name(exam["exam"]),
            dataset_name=exam["exam"],
            dataset_split="test",
            dataset_revision=pinned[exam["exam"]]["fingerprint"],
            metric_type=(metric := metric_of(evidence, exam)) or "reward",
            metric_name=f"{TITLES[metric] if metric else 'Mean reward'} ({pinned[exam['exam']]['grader']})",
            metric_value=exam["scores"][TARGET],
        )
        for exam in evidence["exams"]
    ]
    # The Hub refuses a `base_model` that is not one of its repositories.
    on_hub = measurement["revision"] is not None
    return ModelCardData(
        base_model=measurement["model"] if on_hub else None,
        base_model_relation="finetune" if on_hub else None,
        # The Hub shows no usage without it. Only such a folder loads in transformers.
        library_name="transformers" if "config.json" in evidence["files"] else None,
        pipeline_tag="text-generation",
        tags=["monte", *(one for chunk in evidence["lineage"] if (one := chunk["plan"]["algorithm"]) != UNKNOWN)],
        model_name=evidence["experiment"],
        eval_results=results,
    ).to_yaml(line_break="\n")


def _converted(evidence: Json) -> Iterator[str]:
    """Say on which of the folder's two forms of the model the claim was made."""
    if not (converted := evidence.get("converted")):
        return
    file = text(converted["file"])
    if not (exam := converted["comparison"]):
        yield f"These scores are those of {file}, the very file that is here. The unquantised weights were not scored."
        return
    delta, made_on = exam["deltas"][BASE], text(converted["claim_made_on"])
    yield (
        f"**The sealed claim was made on {made_on}, and not on {file}.** On the {len(exam['tasks']):,} tasks of the "
        f"visible exam {text(exam['exam'])}, that file scores {exam['scores'][TARGET]:.3f} against "
        f"{exam['scores'][BASE]:.3f}: a paired difference of {change(delta)}. Tasks won: {delta['won']:,}; "
        f"lost: {delta['lost']:,}."
    )


def _stages(evidence: Json) -> Iterator[Sequence[str]]:
    plans = (chunk["plan"] for chunk in evidence["lineage"])
    for start, chunks in itertools.groupby(plans, key=lambda plan: plan["stage_start"]):
        *_, plan = chunks
        if imported := plan.get("imported"):
            steps, rows = imported["steps"] and f"0 to {imported['steps']}", plan["rows"] and f"{plan['rows']:,}"
            method = (UNKNOWN, f"imported: {imported['label']}")
            yield steps or UNKNOWN, *method, plan["source"], rows or UNKNOWN, plan["source_fingerprint"], UNKNOWN
            continue
        # A command line says more about the machine than about the model.
        settings = {key: value for key, value in plan["settings"].items() if key != "command" and value is not None}
        only = {**plan, "name": plan["source"], "fingerprint": plan["source_fingerprint"]}
        for source in plan.get("mixture", [only]):
            data = source["name"], _rows(source, plan["rows"]), source["fingerprint"]
            yield f"{start} to {plan['step']}", plan["algorithm"], plan["trainer"], *data, listed(settings)


def _rows(source: Json, epoch: int) -> str:
    notes = [f"{source['dropped_rows']:,} dropped for overlap with an exam"] if source["dropped_rows"] else []
    if "used" in source:
        notes.append(f"{source['used']:,} of the {epoch:,} in an epoch")
    return f"{source['rows']:,}" + (f" ({'; '.join(notes)})" if notes else "")


def _labelling(evidence: Json) -> Iterator[str]:
    """Write a paragraph of the card for each dataset that a model labelled, or of which that is not known."""
    for name, made in evidence.get(PROVENANCE, {}).items():
        if made is None:
            yield f"{text(name)} could no longer be read at promotion, so whether a model labelled it is not known."
            continue
        (_, labelled), *rest = provenance_in_words(made).items()
        details = " ".join(f"{title.capitalize()}: {text(words)}." for title, words in rest)
        yield f"**The rows of {text(name)} are {text(labelled)}.** {details}"


def _comparisons(evidence: Json) -> Iterator[Sequence[str]]:
    measurement = evidence["measurement"]
    titles = {BASE: "the base model"}
    for rival in measurement["rivals"]:
        titles[RIVAL + rival["name"]] = f"the rival {rival['name']}" + (
            f", {rival['title']}" if rival.get("fit") else ""
        )
    for exam in evidence["exams"]:
        rivals = alternatives_of(evidence, exam)
        silent = {
            RIVAL + one.name: "beaten when scored again" for one in rivals if one.unanswered and one.unanswered.is_most
        }
        silent |= {RIVAL + name: "not beaten: it mostly gave no answer" for name in unanswered_by(rivals)}
        for side, delta in exam["deltas"].items():
            required = " (must beat)" if side.removeprefix(RIVAL) in measurement["must_beat"] else ""
            scores = (f"{exam['scores'][name]:.3f}" for name in (side, TARGET))
            metric = metric_of(evidence, exam)
            yield (
                exam["exam"] + (f", {TITLES[metric]}" if metric else ""),
                titles[side] + required,
                *scores,
                change(delta),
                silent.get(side) or _VERDICTS[delta["direction"]],
            )


def _conditions(evidence: Json) -> Iterator[str]:
    claim = claim_plan(evidence)
    for exam in claim["exams"]:
        yield f"Sampling on {exam['name']}: {listed({**exam['sampling'], 'repeats': claim['repeats']})}"
    yield f"Served by: {claim['serving']['name']}"
    for exam in evidence["exams"]:
        for side, sent in exam.get("sent", {}).items():
            yield f"Sent to the rival {side.removeprefix(RIVAL)} on {exam['exam']}: {sent_in_words(sent)}"
    again = (rival for rival in evidence["measurement"]["rivals"] if rival.get("again"))
    yield from (f"The rival {rival['name']} is {rival['again']}, scored again" for rival in again)
    fits = (rival["fit"] for rival in evidence["measurement"]["rivals"] if rival.get("fit"))
    for source, rows, usable in dict.fromkeys((fit["source"], fit["rows"], fit["usable_rows"]) for fit in fits):
        sample = f"a sample of {rows:,} of the " if rows < usable else "the "
        yield f"Fair rivals were built from {sample}{usable:,} answered rows of {source} that are in no exam"
    yield from (f"Not compared with {name}: {reason}" for name, reason in claim.get("left_out", {}).items())
    for cycle in evidence["cycles"]:
        if cycle["checkpoint"] == evidence["checkpoint"]:
            yield from (f"Guard {name}: {verdict}" for name, verdict in cycle["guards"].items())


def _limits(evidence: Json) -> Iterator[str]:
    yield "The claim covers tasks like the exam's, under its grader and sampling, and nothing else."
    yield f"This checkpoint was the best of {evidence['candidates']} on the visible exam, and the only one tested."
    yield from (f"**Warning:** {text(warning)}." for warning in evidence.get("warnings", ()))
    if training_data(evidence) == UNKNOWN:
        yield (
            "**The training data is unknown.** The model was imported, and nothing was checked for overlap with the "
            "exams, so the gain may be memory."
        )
    elif imported := evidence["lineage"][0]["plan"].get("imported"):
        yield f"{text(imported['label'])} was trained elsewhere. Its data is as stated at import, and repeats no exam."
    if general := evidence.get("general"):
        moved = (
            f"from {general['baseline_score']:.3f} to {general['score']:.3f}, a change of {change(general['delta'])}"
        )
        verb = (
            "**It has forgotten some general knowledge.** Its score fell"
            if general["warning"]
            else "General knowledge went"
        )
        yield f"{verb} {moved}, on {text(general['exam'])}, a visible exam of simple factual questions."
    if truncated := evidence["exams"][0]["deltas"][BASE]["truncated_flips"]:
        yield f"Tasks won or lost that involve an answer cut off at the token limit: {truncated:,}."
    for exam in evidence["exams"]:
        for side, stated in exam.get("unanswered", {}).items():
            if (counts := Unanswered(**stated)).total:
                rival = f"the rival {side.removeprefix(RIVAL)} on {exam['exam']}"
                yield text(f"The score of {rival} may understate it: {unanswered_in_words(counts)}.")
    if failed := sum(exam["failed"] for exam in evidence["exams"]):
        yield f"Tasks that failed and were counted as wrong: {failed:,}."
    if evidence["other_claims"] or evidence["visible_uses"]:
        reuse = f"other claims: {evidence['other_claims']}; visible uses: {evidence['visible_uses']}"
        yield f"The sealed prompts have been used elsewhere ({reuse})."
    if "prompts" in evidence and not evidence["prompts"]["checked"]:
        yield "Not all the training data of earlier rounds could be checked, so the sealed exam may hold some of it."
    if evidence["restarted"]:
        yield "The claim was interrupted, and restarted once on the same checkpoint."
    if evidence["measurement"]["allow_other_grader"]:
        yield "Training was allowed a grader other than the exams'."
