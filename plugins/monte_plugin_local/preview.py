"""What the length limit will do to a source, for the plan. It reads a tokenizer, and does not import torch."""

import json
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from monte_core.api import Chunk, Json
from monte_plugin_local.chat_format import ChatFormat
from monte_plugin_local.examples import Encoder

_MOST_ROWS_TO_ENCODE = 20_000


def preview_rows(chunk: Chunk, folder: Path | None, max_length: int) -> Json:
    encoder = _encoder(chunk, folder, max_length)
    if encoder is None:
        return {"rows_with_nothing_to_learn": None}
    long_rows = sum(1 for _ in _long_rows(chunk.rows, encoder))
    stride = math.ceil(long_rows / _MOST_ROWS_TO_ENCODE) or 1
    empty = cut = 0
    for line in islice(_long_rows(chunk.rows, encoder), 0, None, stride):
        example = encoder.encode(json.loads(line))
        empty += not example.parts
        cut += bool(example.parts) and example.cut
    empty, cut = (min(long_rows, count * stride) for count in (empty, cut))

    about = "about " if stride > 1 else ""
    effects = {"have nothing to learn, and will be skipped,": empty, "lose the end of an answer": cut}
    warnings = [
        f"{about}{count} of {chunk.source.rows} rows {effect} at max_length={encoder.max_length}"
        for effect, count in effects.items()
        if count
    ]
    return {"rows_with_nothing_to_learn": empty, "rows_cut_short": cut, "warnings": warnings}


def _encoder(chunk: Chunk, folder: Path | None, max_length: int) -> Encoder | None:
    if folder is None or not (folder / "tokenizer.json").is_file():
        return None
    # AutoTokenizer would import torch, which takes several times as long as all the rest of a plan.
    from transformers import PreTrainedTokenizerFast

    try:
        chat = ChatFormat(PreTrainedTokenizerFast.from_pretrained(str(folder), local_files_only=True))
        config = folder / "config.json"
        context = json.loads(config.read_bytes()).get("max_position_embeddings") if config.is_file() else None
    except Exception:  # To a plan, any folder is a model. The launch will say what is wrong with it.
        return None
    limit = min(max_length, context or max_length)
    return Encoder(chat=chat, algorithm=chunk.algorithm, max_length=limit, sampling=chunk.sampling)


def _long_rows(rows: Path, encoder: Encoder) -> Iterator[bytes]:
    """Yield the rows that may be too long: long lines, as a token is at least a byte, and any with tools."""
    with rows.open("rb") as file:
        yield from (
            line for line in file if len(line) + encoder.chat.overhead > encoder.max_length or b'"tools"' in line
        )
