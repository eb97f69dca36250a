"""What spoils training in a dataset's rows. The text of a row that holds an exam's prompt is never given."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from monte_core import views
from monte_core.api import Task
from monte_core.catalog.training_rows import are_labels
from monte_core.curation.examples import Example, meaning, said
from monte_core.curation.lengths import Ruler

FEWEST_ROWS = 5
"""A label with fewer different prompts is rare."""
_LONGEST_LABEL = 200
_SHOWN = 300
_MOST_ANSWERS = 5


def finding(group: Sequence[Example], problem: str) -> views.Finding:
    hidden = any(one.in_exam for one in group)
    return {
        "rows": [one.number for one in group],
        "ids": [one.row["id"] for one in group],
        "prompt": None if hidden else Task(id="", messages=group[0].prompt).prompt[:_SHOWN],
        "problem": None if hidden else problem,
    }


def _grouped(examples: Iterable[Example], key: Callable[[Example], Hashable]) -> list[list[Example]]:
    groups: dict[Hashable, list[Example]] = defaultdict(list)
    for example in examples:
        groups[key(example)].append(example)
    return list(groups.values())


def _sides(example: Example) -> tuple[str, ...]:
    return tuple(meaning(said(turn)) for turn in example.replies)


def same_prompts(examples: Iterable[Example]) -> list[list[Example]]:
    return _grouped(examples, lambda one: one.prompt_key)


def duplicates(groups: Iterable[list[Example]]) -> Iterator[views.Finding]:
    for group in (group for group in groups if len(group) > 1):
        yield from (finding(same, f"{len(same):,} copies") for same in _grouped(group, _sides) if len(same) > 1)


def conflicts(groups: Iterable[list[Example]], labels: Mapping[int, str]) -> Iterator[views.Finding]:
    """Find the prompts whose rows disagree. Two wordings of one label, or of one reference, agree."""

    def stands_for(one: Example) -> str:
        return meaning(labels.get(one.number) or one.row.get("answer") or one.answer_text)

    for group in groups:
        if len(group[0].replies) == 2:
            yield from _contrary_pairs(group)
        elif len(group) > 1 and group[0].replies and len(camps := _grouped(group, stands_for)) > 1:
            answers = (f"{camp[0].answer_text[:80]!r} in row {camp[0].number}" for camp in camps[:_MOST_ANSWERS])
            yield finding(
                group, f"{len(camps):,} answers: {', '.join(answers)}{', ...' * (len(camps) > _MOST_ANSWERS)}"
            )


def _contrary_pairs(group: list[Example]) -> Iterator[views.Finding]:
    # Case and spacing may be the very thing that a pair teaches.
    def pair(one: Example) -> tuple[str, str]:
        return one.row["chosen"].strip(), one.row["rejected"].strip()

    pairs = set(map(pair, group))
    if alike := [one for one in group if len(set(pair(one))) == 1]:
        yield finding(alike, "the chosen and the rejected reply are the same")
    if contrary := [one for one in group if len(set(pair(one))) == 2 and pair(one)[::-1] in pairs]:
        yield finding(contrary, "each of two replies is preferred to the other")


def rare_labels(
    examples: Sequence[Example], labels: Mapping[int, str], tested: Iterable[str]
) -> Iterator[views.Finding]:
    """Find labels with few prompts, and those of `tested` with none. By default, recurring answers are the labels."""
    if not labels:
        labels = {one.number: meaning(one.answer_text) for one in examples if one.replies}
        counts = Counter(labels.values())
        if not are_labels(counts.values()) or max(map(len, counts)) > _LONGEST_LABEL:
            return
    missing = sorted(set(tested) - set(labels.values()))
    for label in missing:
        yield {"rows": [], "ids": [], "prompt": None, "problem": f"{label!r} is in the dev exam, and has no row"}
    for group in sorted(
        _grouped((one for one in examples if one.number in labels), lambda one: labels[one.number]), key=len
    ):
        if (prompts := len({one.prompt_key for one in group})) < FEWEST_ROWS:
            problem = f"{labels[group[0].number]!r} has {prompts} prompt{'s' * (prompts > 1)}"
            yield finding(group, problem) | {"prompt": None}


def too_long(examples: Iterable[Example], ruler: Ruler) -> Iterator[views.Finding]:
    for example in examples:
        if excess := ruler.excess(example):
            effect = "the prompt leaves no room for an answer" if excess[0] >= ruler.limit else "its answer is cut"
            yield finding([example], f"{'' if ruler.tokens else 'about '}{excess[1]:,} tokens, so {effect}")


def marked(examples: Iterable[Example], problems: Mapping[int, str]) -> Iterator[views.Finding]:
    for one in (one for one in examples if one.number in problems):
        yield finding([one], f"{one.answer_text[:_SHOWN]!r}: {problems[one.number]}")
