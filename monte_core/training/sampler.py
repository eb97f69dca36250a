"""Keeping a few of the replies that a chunk was rewarded for, from its start and from its end."""

import contextlib
import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

from monte_core import views
from monte_core.api import Json
from monte_core.catalog.sources import frozen_rows
from monte_core.hosting.log import Follower, redact
from monte_core.ledger.files import staged_file
from monte_core.ledger.manifests import Manifest
from monte_core.ledger.run_folder import RunFolder
from monte_core.registry.settings import secret_values
from monte_core.results.open_experiment import OpenExperiment
from monte_core.results.result_files import parse_metrics
from monte_core.tables.prompts import prompt_key, written
from monte_core.training.overlap import source_overlap

_KEPT, _OF_A_TASK, _CHOSEN_FROM = 8, 2, 256
"""At each end of the chunk: so many replies, with at most so many to one task, out of so many."""
_CHARACTERS = 2000


class Sampler:
    def __init__(self, folder: RunFolder, step: int, withheld: set[str]) -> None:
        self._path, self._metrics = folder.rollouts, Follower(folder.metrics)
        self._step, self._withheld = step, withheld
        self._first: list[views.TrainingRollout] = []
        self._last: deque[views.TrainingRollout] = deque(maxlen=_CHOSEN_FROM)
        self._count, self._secrets = 0, secret_values()

    def add(self, row: Json, request: Json, reward: float) -> None:
        """Take a task's row, what the trainer sent to be graded, and the reward that it got."""
        if reported := [step for step, _ in parse_metrics(self._metrics.lines())]:
            self._step = reported[-1]
            self.write()
        self._count += 1
        if prompt_key(row["messages"]) in self._withheld:
            return
        asked = [written(turn["content"]) for turn in row["messages"] if turn["role"] == "user"]
        calls = [json.dumps(call, ensure_ascii=False) for call in request.get("tool_calls") or ()]
        rollout: views.TrainingRollout = {
            "number": self._count,
            "after_step": self._step,
            "id": request["task_id"],
            "prompt": _shortened(asked[-1] if asked else "", self._secrets),
            "reply": _shortened("\n".join(filter(None, [request["text"], *calls])), self._secrets),
            "reward": reward,
        }
        self._last.append(rollout)
        if len(self._first) < _CHOSEN_FROM:
            self._first.append(rollout)

    def write(self) -> None:
        chosen = {one["number"]: one for one in (*_spread(self._first), *_spread(reversed(self._last)))}
        if chosen:
            # A sample is not worth failing a reward for.
            with contextlib.suppress(OSError), staged_file(self._path) as file:
                file.write_text("".join(json.dumps(chosen[number]) + "\n" for number in sorted(chosen)))


@contextlib.contextmanager
def keeping_sample(
    opened: OpenExperiment, sources: Sequence[Manifest], folder: RunFolder, step: int
) -> Iterator[Sampler]:
    """Yield a sampler for a chunk that starts after `step`. Its file is written as steps end, and however it ends."""
    sampler = Sampler(folder, step, {key for source in sources for key in _like_sealed(opened, source)})
    try:
        yield sampler
    finally:
        sampler.write()


def _like_sealed(opened: OpenExperiment, source: Manifest) -> Iterator[str]:
    """Yield the keys of a source's prompts that would show a sealed one, whole or nearly."""
    overlap, sealed = source_overlap(opened, source), [one for one in opened.experiment.exams if one.role == "sealed"]
    kinds = (overlap.rows, overlap.contained, overlap.near)
    if numbers := {number for kind in kinds for exam in sealed for number in kind.get(exam.name, ())}:
        rows = enumerate(frozen_rows(opened.context, source), 1)
        yield from (prompt_key(row["messages"]) for number, row in rows if number in numbers)


def _spread(rollouts: Iterable[views.TrainingRollout]) -> list[views.TrainingRollout]:
    seen, kept = Counter[str](), []
    for rollout in rollouts:
        seen[rollout["id"]] += 1
        if seen[rollout["id"]] <= _OF_A_TASK:
            kept.append(rollout)
    return kept[:_KEPT]


def _shortened(text: str, secrets: dict[str, str]) -> str:
    """Keep both ends of a long text, since a reply's answer comes last."""
    text, half = redact(text, secrets), _CHARACTERS // 2
    return text if len(text) <= _CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
