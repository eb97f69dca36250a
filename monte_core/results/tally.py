"""Adding up a result's lines: labels, parts, tokens and time.

- A reply that names no label, or several, is counted in `unlabelled`. It lowers its own label's recall, and no label's
  precision. So does a task that failed and was counted as wrong.
- The values are scikit-learn's with `labels=` set to the exam's labels and `zero_division=0`. With repeats, every
  answer counts, and `support` is still in tasks.
- A label with fewer than five tasks is marked `too_few`. `init` warns of those, and names them unless the exam is
  sealed.
- A result keeps the 100 parts that occur most. A task that failed has none, except under `json`, where every field is
  wrong.
- Tokens are what the server reports. Unless it did so for every answer they are null, never zero. Thinking that shows
  only in `total_tokens` counts as completion. A mock model has no usage at all.
"""

import math
from array import array
from collections import Counter, defaultdict
from statistics import median

from monte_core.api import Json
from monte_core.evidence.records import Breakdown, LabelCount, Part, Spent

_MOST_PARTS = 100


class Tally:
    def __init__(self) -> None:
        self._support, self._named, self._right = Counter[str](), Counter[str](), Counter[str]()
        self._unlabelled = Counter[bool]()
        self._parts: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._parsed = Counter[bool]()
        self._lines = self._answered = self._counted = self._prompt_tokens = self._completion_tokens = 0
        self._seconds = array("d")
        self._concurrencies: set[int] = set()

    def add(self, line: Json) -> None:
        self._lines += 1
        if (label := line.get("label")) is not None:
            self._support[label] += 1
            if len(named := line["named"]) == 1:
                self._named[named[0]] += 1
                self._right[label] += named[0] == label
            else:
                self._unlabelled[bool(named)] += 1
        for name, value in line.get("parts", {}).items():
            self._parts[name].append(value)
        if "parsed" in line:
            self._parsed[line["parsed"]] += 1
        self._answered += "seconds" in line or "failed" not in line
        if "seconds" in line:
            self._seconds.append(line["seconds"])
            self._concurrencies.add(line["concurrency"])
        if "prompt_tokens" in line:
            self._counted += 1
            self._prompt_tokens += line["prompt_tokens"]
            self._completion_tokens += line["completion_tokens"]

    def breakdown(self) -> Breakdown:
        # Figures from only some of the answers would mislead.
        labels = sorted(self._support) if self._support.total() == self._lines else []
        commonest = sorted(self._parts.items(), key=lambda part: (-len(part[1]), part[0]))[:_MOST_PARTS]
        return Breakdown(
            labels={
                label: LabelCount(support=self._support[label], named=self._named[label], right=self._right[label])
                for label in labels
            },
            no_label=self._unlabelled[False],
            several_labels=self._unlabelled[True],
            parts={
                _storable(name): Part(mean=math.fsum(values) / len(values), answers=len(values))
                for name, values in commonest
            },
            parsed=self._parsed[True] / self._parsed.total() if self._parsed else None,
            spent=self._spent() if self._seconds and len(self._seconds) == self._answered else None,
        )

    def _spent(self) -> Spent:
        seconds, counted = sorted(self._seconds), self._counted == self._answered
        return Spent(
            answers=self._answered,
            prompt_tokens=self._prompt_tokens if counted else None,
            completion_tokens=self._completion_tokens if counted else None,
            latency_median=median(seconds),
            latency_p95=seconds[math.ceil(0.95 * len(seconds)) - 1],
            concurrency=next(iter(self._concurrencies)) if len(self._concurrencies) == 1 else None,
        )


def _storable(name: str) -> str:
    """Spell out half a character, which a JSON reference may hold and a record may not."""
    return name.encode(errors="backslashreplace").decode()
