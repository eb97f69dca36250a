"""Multiple choice: lettering a question's options in its prompt, and turning its key into a letter."""

import itertools
import re
import string
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from monte_core.api import Json
from monte_core.tables.cells import BadRow, as_text
from monte_core.tables.layouts import Draft
from monte_core.tables.prompts import normalise
from monte_core.tables.structures import structured

LAYOUT = "multiple choice"
COUNTINGS = ("0", "1", "text")
"""What `--choices-from` may say of a key: that it counts from 0 or from 1, or that it is the option's text."""

_LETTERS = string.ascii_uppercase
LISTS = ("choices", "options")
_KEYS = ("label", "gold", "correct", "correct_answer", "correct_option", "answer_index", "answer_idx", "answerkey")
_SERIES = {
    f"{stem}{marks[0]}": [f"{stem}{mark}" for mark in marks]
    for stem in ("option_", "choice_", "answer_", "option", "choice", "op", "")
    for marks in (list(string.ascii_lowercase), list(map(str, range(1, 27))))
    if stem not in ("answer_", "op", "") or marks[0] == "a"
}
_FIRST_COLUMNS = frozenset({*LISTS, *_SERIES})
_LETTER = re.compile(r"\(?([A-Za-z])[.):]?")
_NUMBER = re.compile(r"(\d{1,2})(?:\.0)?")
_OWN_LETTER = re.compile(r"\s*\(?([A-Za-z])[.):]\s*(?=\S)")
_LINE = re.compile(r"(?m)^ ?\(?([A-Z])[.):] (.+)$")
_KEEP_OUT = "or keep the column from the model with --grader-column"


class Options(NamedTuple):
    columns: list[str]
    texts: list[str]
    labels: list[str]
    """The file's own name for each, if it has one."""

    def place(self, key: str, counting: str) -> int | None:
        """Return the position of the option that a key names, where numbers are counted in this way."""
        if counting == "text":
            return next((at for at, text in enumerate(self.texts) if normalise(text) == normalise(key)), None)
        number = _NUMBER.fullmatch(key)
        return at if number and 0 <= (at := int(number[1]) - int(counting)) < len(self.texts) else None

    def named(self, key: str) -> int | None:
        """Return the position of the option that a key names by its label or letter."""
        if key in self.labels:
            return self.labels.index(key)
        letter = _LETTER.fullmatch(key)
        return at if letter and (at := _LETTERS.index(letter[1].upper())) < len(self.texts) else None


def is_multiple_choice(row: Draft) -> bool:
    """Judge a file by its first row. Beside monte's own `prompt`, such columns may be anything, so they must fit."""
    if _FIRST_COLUMNS.isdisjoint(row.cells) or not isinstance(row.cells.get("prompt"), str):
        return False
    if row.guessed and any(name in row.cells for name in LISTS):
        return True
    try:
        options, key = _options(row.cells), _key(row)
    except BadRow:
        return isinstance(row.cells.get("choices"), list | dict)
    if options.columns[0] == "a" and not key.isalpha() and (not row.guessed or len(options.texts) < 3):
        return False  # Perhaps the operands of a sum.
    by_text = options.place(key, "text") is not None
    return not key or by_text or bool(_LETTER.fullmatch(key) or _NUMBER.fullmatch(key) or key in options.labels)


def supplies_key(cells: Json) -> bool:
    return not _FIRST_COLUMNS.isdisjoint(cells) and any(name in cells for name in _KEYS)


def narrowed(countings: Collection[str], row: Draft) -> list[str]:
    """Return those ways of counting by which this row's key names an option."""
    options, key = _options(row.cells), _key(row)
    if not key or options.named(key) is not None:
        return list(countings)
    if not (fitting := [counting for counting in countings if options.place(key, counting) is not None]):
        elsewhere = any(options.place(key, counting) is not None for counting in COUNTINGS)
        how = ", counted as the rows before it are" if elsewhere else ""
        raise BadRow(f"the answer {key[:60]!r} is none of the {len(options.texts)} options{how}", "correct it")
    return fitting


def letter_options(row: Draft, countings: Collection[str], *, asked: bool) -> None:
    """Add the options to the prompt, and make the key a letter. An option's text stays the key, unless `asked`."""
    options, key = _options(row.cells), _key(row)
    lettered = [f"{letter}. {text}" for letter, text in zip(_LETTERS, options.texts, strict=False)]
    prompt = row.text("prompt")
    if prompt and not all(_holds(prompt, *option) for option in zip(_LETTERS, options.texts, strict=False)):
        row.cells["prompt"] = "\n".join([prompt.rstrip(), "", *lettered])
    row.layouts.append(LAYOUT)
    row.shown += options.columns
    if not key:
        return
    by_text = options.place(key, "text") if "text" in countings and asked else None
    if (place := options.named(key) if by_text is None else by_text) is None:
        places = {options.place(key, counting) for counting in countings}
        if len(places) > 1:
            meanings = ["counts from 0", "counts from 1", "is an option's text"]
            ways = " or ".join(meaning for one, meaning in zip(COUNTINGS, meanings, strict=True) if one in countings)
            flags = " or ".join(f"--choices-from {counting}" for counting in countings)
            raise BadRow(f"no row shows whether the answer {key!r} {ways}", f"say so with {flags}")
        if (place := places.pop()) is None:
            raise BadRow(f"the answer {key[:60]!r} is none of the {len(lettered)} options", "correct it")
    is_text = "text" in countings and options.named(key) is None
    row.cells["answer"] = key if is_text and not asked else _LETTERS[place]


def _holds(prompt: str, letter: str, text: str) -> bool:
    # The plain test comes first, or a pattern would be compiled for every row.
    return text in prompt and bool(re.search(rf"\b{letter}\W{{1,3}}{re.escape(text)}", prompt))


def letter_of(answer: str, prompt: str) -> str:
    """Return the letter that a prompt gives to an option's text, or else the answer as it is."""
    letters = {letter for letter, text in _LINE.findall(prompt) if normalise(text) == normalise(answer)}
    return letters.pop() if len(letters) == 1 and not _LETTER.fullmatch(answer.strip()) else answer


def _key(row: Draft) -> str:
    if "answer" not in row.cells and row.guessed and (name := next((key for key in _KEYS if key in row.cells), None)):
        row.cells["answer"] = row.cells.pop(name)
    return row.text("answer").strip()


def _options(cells: Json) -> Options:
    if name := next((name for name in LISTS if name in cells), None):
        cells[name] = structured(cells[name])
        columns, (texts, labels) = [name], _listed(cells[name], name)
    else:
        series = next((names for first, names in _SERIES.items() if first in cells), [])
        columns = list(itertools.takewhile(cells.__contains__, series))
        texts, labels = _without_closing_blanks(cells[name] for name in columns), []
    texts = ["" if text is None else as_text(text).strip() for text in texts]
    if not 2 <= len(texts) <= len(_LETTERS):
        raise BadRow(f"a question needs 2 to {len(_LETTERS)} options, not {len(texts)}", f"correct it, {_KEEP_OUT}")
    if "" in texts:
        raise BadRow(f"option {_LETTERS[texts.index('')]} is blank", "fill it in, or remove it")
    own = [_OWN_LETTER.match(text) for text in texts]
    if all(found and found[1].upper() == letter for found, letter in zip(own, _LETTERS, strict=False)):
        texts = [_OWN_LETTER.sub("", text, count=1) for text in texts]
    return Options(columns, texts, [as_text(label).strip() for label in labels])


def _without_closing_blanks(cells: Iterable[Any]) -> list[Any]:
    texts = list(cells)
    while texts and not as_text(texts[-1]).strip():
        texts.pop()
    return texts


def _listed(cell: Any, column: str) -> tuple[list[Any], list[Any]]:
    """Return the texts and labels of a list, a list of objects, a `text` and `label` object, or letters to texts."""
    if isinstance(cell, list) and cell and all(isinstance(one, dict) for one in cell):
        labels = [one["label"] for one in cell if "label" in one]
        cell = {"text": [one.get("text") for one in cell], "label": labels}
    if isinstance(cell, list):
        return cell, []
    if isinstance(cell, dict) and isinstance(texts := cell.get("text"), list):
        labels = cell.get("label") or []
        if isinstance(labels, list) and len(labels) in (0, len(texts)):
            return texts, labels
        raise BadRow(f"{column!r} does not have one label for each text", "correct it")
    if isinstance(cell, dict) and all(_LETTER.fullmatch(label) or label.isdecimal() for label in cell):
        labels = sorted((label for label in cell if cell[label] is not None), key=lambda label: (len(label), label))
        return [cell[label] for label in labels], labels
    raise BadRow(f"{column!r} is not a list of options", f'write it like ["wool", "copper"], {_KEEP_OUT}')
