"""What answers that list several things mean: a set of labels, the answers that are accepted, or one JSON value."""

from collections import Counter

import attrs

from monte_core.api import Task
from monte_core.catalog.training_rows import MOST_LABELS, are_labels
from monte_core.quickstart.answers import LONGEST_LABEL
from monte_core.tables.references import Listed, are_sets, labels_in

_MOST_SETS = 20_000


@attrs.define
class Lists:
    """A tally that stays small, however many rows there are."""

    labels: Counter[str] | None = attrs.field(factory=Counter)
    """None once the answers cannot be sets of labels."""
    distinct: set[str] = attrs.field(factory=set)
    several: int = 0
    """Lists of several texts."""
    extracts: int = 0
    """Those among them that quote separate parts of the prompt."""
    others: int = 0
    """Lists that are empty, or hold more than texts."""

    def add(self, task: Task) -> None:
        answer = task.answer or ""
        if self.labels is not None:
            self.labels.update(labels := labels_in(answer))
            if len(self.distinct) < _MOST_SETS:
                self.distinct.add(answer)
            nested = answer.lstrip().startswith(("{", "[{", "[["))
            if nested or len(self.labels) > MOST_LABELS or any(len(label) > LONGEST_LABEL for label in labels):
                self.labels, self.distinct = None, set()
        if not isinstance(answer, Listed):
            return
        if not answer.items or not all(isinstance(item, str) for item in answer.items):
            self.others += 1
        elif len(texts := answer.texts) > 1:
            self.several += 1
            overlap = any(texts[0] in one or one in texts[0] for one in texts[1:])
            self.extracts += not overlap and all(text in task.prompt for text in texts)

    @property
    def are_sets(self) -> bool:
        if not self.labels or not any(label[:1].isalpha() for label in self.labels):
            return False
        return are_labels(self.labels.values()) and are_sets(self.distinct)

    @property
    def are_values(self) -> bool:
        """Say whether each list is the answer as a whole, and no list of alternatives."""
        return bool(self.others) or 2 * self.extracts > self.several
