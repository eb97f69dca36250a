"""`constrained`: the base model, allowed to say only a label."""

from pathlib import Path

from monte_core.api import Answerer, Chat, DoesNotApply, Fitted, Host, Json, TrainingRows
from monte_plugin_fair.files import read_json, write_json

_MOST_LABELS = 256
_README = """\
# The base model held to the labels

Serve the base model with vLLM. Give each request the system prompt in `system.txt`, if the exam has one, and
`"structured_outputs": {"choice": LABELS}`, where LABELS is the list in `labels.json`.

vLLM chooses token by token, and monte's `local` stack takes the likeliest whole label, so the two can differ.
"""


class Constrained:
    def fit(self, rows: TrainingRows, into: Path) -> Fitted:
        if not rows.labels:
            raise DoesNotApply("the answers are not labels")
        if len(rows.labels) > _MOST_LABELS:
            raise DoesNotApply(
                f"{len(rows.labels):,} labels are more than the {_MOST_LABELS} that it scores for a task"
            )
        write_json(into / "labels.json", sorted(rows.labels))
        (into / "README.md").write_text(_README)
        return Fitted(title="the base model held to the labels", uses_model=True, needs_choices=True)

    def load(self, folder: Path, base: Chat | None, host: Host) -> Answerer:
        assert base
        labels: list[str] = read_json(folder / "labels.json")
        longest = max(len(label.encode()) for label in labels) + 1

        async def answer(request: Json) -> Json:
            room = max(request["max_tokens"], longest)
            return await base({**request, "max_tokens": room, "structured_outputs": {"choice": labels}})

        return answer
