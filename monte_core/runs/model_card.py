"""The promoted model's README."""

from monte_core.api import Json


def model_card(evidence: Json) -> str:
    exam = evidence["exams"][0]
    delta = exam["deltas"]["base"]
    return (
        f"# {evidence['experiment']}\n\n"
        f"Post-trained from {evidence['measurement']['model_label']}. On the sealed exam {exam['exam']} it gains "
        f"{delta['value']:+.4f} (95% interval {delta['low']:+.4f} to {delta['high']:+.4f}).\n"
    )
