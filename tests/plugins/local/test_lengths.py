"""`dataset check` counts tokens as the local trainer does. It is here, where the tiny model is already built."""

from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast

from monte_plugin_local.chat_format import ChatFormat
from monte_plugin_local.examples import Encoder
from support.lab import read_rows, write_rows

pytestmark = pytest.mark.heavy


def test_the_rows_over_the_limit_are_those_that_the_trainer_cuts(monte, tiny):
    file = write_rows("rows.jsonl", [{"prompt": f"say {'it ' * n}", "answer": "so " * n + "."} for n in range(40)])
    rows = read_rows(Path(monte.json("dataset", "add", "--from-file", file, "--as", "rows")["path"]) / "rows.jsonl")
    chat = ChatFormat(PreTrainedTokenizerFast.from_pretrained(str(tiny)))
    # Neighbouring limits, so that some row fits one of them exactly.
    for limit in range(60, 66):
        encoder = Encoder(chat=chat, algorithm="sft", max_length=limit, sampling={})
        cut = [[number] for number, row in enumerate(rows, 1) if encoder.encode(row).cut]
        report = monte.json("dataset", "check", "rows", "--model", tiny, "--max-length", limit)
        assert ([one["rows"] for one in report["findings"]["too_long"]], report["lengths"]) == (cut, "counted")
        assert 0 < len(cut) < len(rows)
