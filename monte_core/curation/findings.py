"""What spoils training in a dataset's rows. The text of a row that holds an exam's prompt is never given.

- Conflicts: one prompt has different answers. Two wordings of one label or one reference agree. For pairs: each of two
  replies is preferred to the other, or both sides are the same.
- Duplicates: rows have the same prompt and answer, ignoring case, spacing and the order of JSON keys.
- Rare labels: a label has fewer than 5 different prompts, or is in the dev exam and has none. Without a grader of
  labels or numbers, the answers count as labels if four rows in five share theirs.
- Too long: a row has more tokens than `--max-length`, 2048 by default, or than the model's context.
- Wrong: the last reply, or the chosen one, earns less than the grader's highest reward. For your own grader, that is 0
  or less.
- Ungradable: the grader fails on the row, as `json` does on an answer that is not JSON.

How they are found:

- A row is graded against its `answer` where it also has a `completion` or is a pair. Otherwise its answer is its own
  reference, which shows a wrong form, such as a misspelt label, but not a wrong fact.
- Without a tokenizer, or without the `local` extra, lengths are estimated at four bytes a token.
- A `judge` gets rows only once you agree, and never one that holds an exam's prompt.
- The text of such a row is not shown either. `train` is what refuses an overlap.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from monte_core import views
from monte_core.api import Task
from monte_core.catalog.training_rows import are_labels
from monte_core.curation.examples import Example, meaning
from monte_core.curation.lengths import Ruler
from monte_core.tables.references import labels_in, said

Labels = dict[int, list[str]]
"""Each row's, by its number."""

_FEWEST_PROMPTS = 5
_LONGEST_LABEL = 200
_SHOWN = 300
_MOST_ANSWERS = 5


def _finding(group: Sequence[Example], problem: str) -> views.Finding:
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
        yield from (_finding(same, f"{len(same):,} copies") for same in _grouped(group, _sides) if len(same) > 1)


def conflicts(groups: Iterable[list[Example]], labels: Mapping[int, str]) -> Iterator[views.Finding]:
    """Find the prompts whose rows disagree. Two wordings of one label, or of one reference, agree."""

    def stands_for(one: Example) -> str:
        return meaning(labels.get(one.number) or one.row.get("answer") or one.answer_text)

    for group in groups:
        if len(group[0].replies) == 2:
            yield from _contrary_pairs(group)
        elif len(group) > 1 and group[0].replies and len(camps := _grouped(group, stands_for)) > 1:
            answers = (f"{camp[0].answer_text[:80]!r} in row {camp[0].number}" for camp in camps[:_MOST_ANSWERS])
            yield _finding(
                group, f"{len(camps):,} answers: {', '.join(answers)}{', ...' * (len(camps) > _MOST_ANSWERS)}"
            )


def _contrary_pairs(group: list[Example]) -> Iterator[views.Finding]:
    # Case and spacing may be the very thing that a pair teaches.
    def pair(one: Example) -> tuple[str, str]:
        return one.row["chosen"].strip(), one.row["rejected"].strip()

    pairs = set(map(pair, group))
    if alike := [one for one in group if len(set(pair(one))) == 1]:
        yield _finding(alike, "the chosen and the rejected reply are the same")
    if contrary := [one for one in group if len(set(pair(one))) == 2 and pair(one)[::-1] in pairs]:
        yield _finding(contrary, "each of two replies is preferred to the other")


def labels_taught(examples: Sequence[Example], graded: Mapping[int, str], purposes: Collection[str]) -> Labels:
    """Give each row's labels: as a grader with these purposes reads them, or else its answer, if the answers recur."""
    answered = [one for one in examples if one.replies]
    if "classes" in purposes:
        return {number: [label] for number, label in graded.items()}
    if "sets" in purposes:
        return {one.number: labels_in(one.row.get("answer") or one.answer_text) for one in answered}
    answers = {one.number: meaning(one.row.get("answer") or one.answer_text) for one in answered}
    counts = Counter(answers.values())
    recur = are_labels(counts.values()) and max(map(len, counts)) <= _LONGEST_LABEL
    return {number: [answer] for number, answer in answers.items()} if recur and "numbers" not in purposes else {}


def rare_labels(examples: Iterable[Example], labels: Labels, tested: Iterable[str]) -> Iterator[views.Finding]:
    """Find the labels that have few prompts, and those of `tested` that have none."""
    rows: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        for label in dict.fromkeys(labels.get(example.number, ())):
            rows[label].append(example)
    for label in sorted(set(tested) - rows.keys()):
        yield {"rows": [], "ids": [], "prompt": None, "problem": f"{label!r} is in the dev exam, and has no row"}
    for label, group in sorted(rows.items(), key=lambda item: len(item[1])):
        if (prompts := len({one.prompt_key for one in group})) < _FEWEST_PROMPTS:
            yield {**_finding(group, f"{label!r} has {prompts} prompt{'s' * (prompts > 1)}"), "prompt": None}


def too_long(examples: Iterable[Example], ruler: Ruler) -> Iterator[views.Finding]:
    for example in examples:
        if excess := ruler.excess(example):
            effect = "the prompt leaves no room for an answer" if excess[0] >= ruler.limit else "its answer is cut"
            yield _finding([example], f"{'' if ruler.tokens else 'about '}{excess[1]:,} tokens, so {effect}")


def marked(examples: Iterable[Example], problems: Mapping[int, str]) -> Iterator[views.Finding]:
    for one in (one for one in examples if one.number in problems):
        yield _finding([one], f"{one.answer_text[:_SHOWN]!r}: {problems[one.number]}")
