"""Mathematical equivalence through math-verify.

As a grader file, this is revision 1 of `number`. Exams pin that, so no grade here may ever change.
"""

import logging
import math
import re
import signal
import threading
from collections.abc import Callable
from decimal import Decimal
from typing import Any

_CPU_SECONDS = 5
_PLAIN = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d+)?")
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d{1,2})(?![\w]|\.\d)")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALED = re.compile(rf"(?<![\w.,])(\d+(?:,\d{{3}})*(?:\.\d+)?) ({'|'.join(_SCALES)})\b", re.IGNORECASE)


class _TooCostly(BaseException):
    """Raised when the work uses up its CPU time. It is not an `Exception`, which math-verify would swallow."""


def fault_in_reference(text: str) -> str | None:
    text = _final_answer(text)
    if text[-1:].isdigit() and len(text) < 100 and _PLAIN.fullmatch(text):
        return None
    if re.fullmatch(r"-?[\d.]+,\d+", text):
        return "may hold a decimal comma or a list"
    if re.fullmatch(r"\d+([-/.])\d+\1\d+", text):
        return "looks like a date"
    try:
        if not re.search(r"[\d\\$]", text) or not _in_time(lambda: _parse_reference(text)):
            return "is not a number or a formula"
    except _TooCostly:
        return f"takes more than the limit of {_CPU_SECONDS} CPU seconds to read"
    return None


def grade(task: dict[str, Any], answer: str) -> float:
    expected = parse_reference(task["answer"])
    if not expected:
        raise ValueError("the task's answer is not a number or a formula")
    return verify(expected, lambda: parse_reply(answer))


def parse_reference(text: str) -> list[Any]:
    return _parse_reference(_final_answer(text))


def parse_reply(text: str) -> list[Any]:
    reply = _final_answer(text)
    return parse(f"${reply}$" if _is_formula(reply) and re.search(r"[\\^a-z(]", reply) else reply)


def verify(expected: list[Any], read: Callable[[], list[Any]]) -> float:
    """Return 1 if what `read` gives equals the reference, and both steps end in time."""
    import math_verify

    def equal() -> bool:
        return bool(
            math_verify.verify(expected, read(), float_rounding=_decimal_places(expected), timeout_seconds=None)
        )

    try:
        return float(_in_time(equal))
    except _TooCostly:
        return 0.0


def _in_time(work: Callable[[], object]) -> bool:
    """Say whether `work` gives a true value, or raise `_TooCostly`. Only a main thread can be stopped."""
    import math_verify  # noqa: F401  Its import is not counted.

    if threading.current_thread() is not threading.main_thread():
        return bool(work())
    # Counted in CPU time, so that a busy machine cannot change a grade.
    signal.signal(signal.SIGVTALRM, _interrupt)
    # It repeats, since an exception that lands in a finaliser is dropped.
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS, 0.05)
    try:
        return bool(work())
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _interrupt(*_: object) -> None:
    raise _TooCostly


def _final_answer(text: str) -> str:
    """The text after GSM8K's `####`, or all of it."""
    return spell_numbers(text.rpartition("\n#### ")[2])


def spell_numbers(text: str) -> str:
    """Spell 1e3, +1, .5, -$5 and 5 million for math-verify."""
    text = text.strip().replace("\u2212", "-").removeprefix("+")
    text = re.sub(r"(?<![^\s$=-])\.(?=\d)", "0.", text)
    if text.count("$") == 1:
        text = re.sub(r"(?<![\w)])-\$(?=\d)", "-", text)
    text = _SCALED.sub(
        lambda number: f"{Decimal(number[1].replace(',', '')).scaleb(_SCALES[number[2].lower()]):f}", text
    )
    return _SCIENTIFIC.sub(lambda number: f"{Decimal(number[0]):f}", text)


def _parse_reference(text: str) -> list[Any]:
    return parse(f"${text}$" if _is_formula(text) and not _PLAIN.fullmatch(text) else text)


def _is_formula(text: str) -> bool:
    """Whether the text is bare LaTeX, with neither words around it nor the delimiters that math-verify looks for."""
    return not re.search(r"[$\n]|\\boxed|\\[(\[]|(?<!\S)[A-Za-z]{2,}(?=[\s:.,]|$)", text)


def parse(text: str) -> list[Any]:
    import math_verify

    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    return list(math_verify.parse(text, fallback_mode="no_fallback", parsing_timeout=None))


def _decimal_places(expected: list[Any]) -> int:
    """How many decimal places to compare. math-verify's usual six would make all small numbers equal."""
    value = expected[0]
    small = getattr(value, "is_Number", False) and 1e-300 < abs(value) < 0.1
    return 5 - math.floor(math.log10(abs(value))) if small else 6
