"""`commonest`: one answer to everything."""

from collections import Counter
from pathlib import Path

from monte_core.api import Answerer, Chat, Fitted, Host, Json, TrainingRows
from monte_plugin_fair.files import read_json, write_json

_README = "# The commonest answer\n\nWhatever is asked, reply with the text in `answer.json`.\n"


class Commonest:
    def fit(self, rows: TrainingRows, into: Path) -> Fitted:
        counts = rows.labels or Counter(task.answer or "" for task in rows.tasks)
        write_json(into / "answer.json", max(sorted(counts), key=counts.__getitem__))
        (into / "README.md").write_text(_README)
        return Fitted(title="always giving the commonest answer")

    def load(self, folder: Path, base: Chat | None, host: Host) -> Answerer:
        text: str = read_json(folder / "answer.json")

        async def answer(request: Json) -> str:
            return text

        return answer
