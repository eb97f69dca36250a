"""The rows that a trainer gets: the source's own, less any overlap, and as the model's template needs them."""

import json
from pathlib import Path

from monte_core.api import Host, Json
from monte_core.evidence.chat_rules import after_opener, join_system
from monte_core.evidence.records import Experiment
from monte_core.tables.chats import is_context


def training_rows(rows: Path, dropped: set[int], experiment: Experiment, host: Host) -> Path:
    """Return a file of the rows to train on, which is the source's own unless some must change."""
    rules = experiment.chat
    joins, opener = (rules.joins_system, rules.opened.get(experiment.dev.name)) if rules else (False, None)
    if not (dropped or joins or opener):
        return rows
    kept = host.scratch() / rows.name
    with rows.open("rb") as lines, kept.open("wb") as file:
        for line in (line for number, line in enumerate(lines, 1) if number not in dropped):
            file.write(_shaped(json.loads(line), joins, opener) if joins or opener else line)
    return kept


def _shaped(row: Json, joins: bool, opener: str | None) -> bytes:
    if joins:
        row["messages"] = join_system(row["messages"])
    # Only a dataset has replies to learn, and a reply that left the block open would have no answer in an eval.
    if opener and row["messages"][-1]["role"] == "assistant":
        for turn in row["messages"]:
            if turn["role"] == "assistant" and not is_context(turn) and not turn.get("reasoning_content"):
                turn["content"] = after_opener(turn["content"], opener)
    elif opener:
        row |= {side: after_opener(row[side], opener) for side in ("chosen", "rejected") if type(row.get(side)) is str}
    return json.dumps(row, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
