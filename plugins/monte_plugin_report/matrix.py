"""The confusion matrix. Of many labels it shows those that are confused most, since a full one cannot be read."""

from collections import Counter
from typing import NamedTuple

from monte_core import views

_MOST_LABELS = 16
_KINDS = {"other_label": "other label", "no_label": "no label", "several_labels": "several labels"}


class Cell(NamedTuple):
    answers: int
    share: float
    """Of the row's answers."""
    is_right: bool


class Matrix(NamedTuple):
    rows: dict[str, list[Cell]]
    """Each has a cell for every label that has a row, and then one for each of `extra`."""
    extra: list[str]


def confusion_matrix(exam: views.ExamDiff, repeats: int) -> Matrix:
    support = {row["label"]: row["support"] * repeats for row in exam["labels"]}
    right = {row["label"]: round(row["recall"] * support[row["label"]]) for row in exam["labels"]}
    confused = (label for one in exam["confusions"] for label in (one["label"], one["named"]) if label in support)
    shown = sorted(list(dict.fromkeys([*filter(None, confused), *support]))[:_MOST_LABELS])
    between, beyond = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for one in exam["confusions"]:
        if one["named"] in shown:
            between[one["label"], one["named"] or ""] += one["count"]
        elif one["label"] in shown:
            beyond[one["label"], one["kind"]] += one["count"]
    kinds = [kind for kind in _KINDS if any(beyond[label, kind] for label in shown)]

    def row(label: str) -> list[Cell]:
        counts = [right[label] if other == label else between[label, other] for other in shown]
        counts += [beyond[label, kind] for kind in kinds]
        return [Cell(count, count / support[label], at == shown.index(label)) for at, count in enumerate(counts)]

    return Matrix({label: row(label) for label in shown}, [_KINDS[kind] for kind in kinds])
