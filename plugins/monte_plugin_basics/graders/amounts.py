"""Finding the number that a reply gives as its answer, written as a grader file for the `number` grader's worker.

Only that number goes to math-verify, so a long reply costs no more than reading it.
"""

import re
import unicodedata
from typing import Any

from monte_plugin_basics.graders import maths
from monte_plugin_basics.graders.markup import tagged, unstyled

_LONGEST_FORMULA = 500
_IN_BRACES = r"[^{}]*+"
for _ in range(6):
    _IN_BRACES = rf"(?:[^{{}}]++|\{{{_IN_BRACES}\}})*+"
_BOXED = re.compile(rf"\\(?:boxed|fbox) ?\{{({_IN_BRACES})\}}")
_AFTER_HASHES = re.compile(
    r"(?m)(?:^| )#### ?([-+$\\]*+\.?\d[\d,/]*+(?:\.\d++)?%?(?: \d++/\d++)?(?: [a-z/]++){0,2})\.?$"
)
_STATED = re.compile(
    r"""(?i)\banswer["']? ?(?:(?:to (?:this|the) \w+ )?(?:is|would be|should be)\b:?|[:=])|答案[是为：:]"""
)
_SENTENCE_END = re.compile(r"[.!?](?: |\Z)|[\n;。]|, (?=[A-Za-z\"])| (?:because|since|which)\b")

_FUNCTIONS = "sqrt|pi|sin|cos|tan|log|ln|exp"
_NUMBER = r"(?:\d++(?:[,.:]\d++)*+|\.\d++)"
_UNIT_WORD = rf"(?!(?:{_FUNCTIONS})\b)(?:[^\W\d_]{{2,20}}|[mgshlLNJWVAKCF])(?![^\W_²³]|[({{])"
_POWER = r"(?: ?\^\{?-?[123]\}?|[²³])?"
_UNIT = re.compile(
    rf"(?<=[\d}}]) ?(?:°[CF]?|\^\{{?\\circ\}}?|(?P<word>{_UNIT_WORD}){_POWER}(?:/{_UNIT_WORD}{_POWER})*+)"
)
_TERM = rf"(?:{_NUMBER}|\\[a-zA-Z]++|(?:{_FUNCTIONS})(?![a-z])|[a-zA-Zπ](?![a-zA-Z'’])|[(){{}}%√∞]|!(?=[ )]*+[-+*/=]))"
_OPERATOR = r"(?: ?(?:[-+*/^×÷·]|\\(?:times|cdot|div)\b) ?|(?<=\d) x (?=\d))"
_EXPRESSION = re.compile(rf"(?<![a-zA-Z\d\\])(?:(?<!\w)-)?{_TERM}(?:{_OPERATOR}?-?{_TERM}| (?=\\[a-z])(?:{_TERM}))*+")
_HAS_VALUE = re.compile(r"\d|\\pi|π|\\infty|∞")
_ASIDE = re.compile(r" \((?=[^()]{0,200}\))(?=[^()]{0,200}?(?:[A-Za-z]{2}|[-+*/×=]))[^()]*+\)(?! ?[-+*/^=×])")
_HEDGE = re.compile(
    r"(?i)[ ,]*+(?:[^\W\d]{1,20} )?\(?(?:or|to|–|maybe|perhaps|possibly)(?: (?:maybe|perhaps))?[ ,]*+|[ ,]++"
)
_DENIED = re.compile(
    r"(?i)(?:\bnot|n['’]t|rather than|instead of|(?:more|less|greater|fewer) than|[<>≠])(?: be| equal to)? ?\Z"
)
_WITHDRAWN = re.compile(r"(?i) (?:is|was|would be) (?:wrong|incorrect|not)\b")
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905

_RESPELLINGS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:\\[,;! ]|\{,\}|,\\!)(?=\d{3}(?!\d))", ""),
        (r"(?<![\d.,])(?<!\d )\d{1,3}(?: \d{3}){1,6}(?![\d/]| \d)", lambda found: found[0].replace(" ", "")),
        (r"[¼-¾⅐-⅞]", lambda found: " " + unicodedata.normalize("NFKC", found[0]).replace("\u2044", "/")),
        (r"\\[,;! ]|~|\\q?quad", " "),
        (r"\\?[$€£¥₹]|\\[()\[\]]|\\left|\\right(?!a)|\\displaystyle|`", ""),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"\*\*|__|(?<![\w)])\*(?=\S)|(?<=\S)\*(?![\w( ])", ""),
        (r"\\%| ?%| per ?cent\b", "%"),
        (r"(?i)\b(?:negative|minus) (?=\d)(?<!\d minus )", "-"),
        (r"(?:(?<=[a-z.\d])|(?<=[.\d] ))\[\d{1,3}\]", ""),
        (r"(?m)^(?:[-•] |\d{1,2}[.)] (?=[A-Z]))", ""),
        (r" {2,}", " "),
        (r"(?<![\d.,/^])(\d{1,9})(?: | and |-)(\d{1,2})/(\d{1,3})(?![\d/]|\.\d)", r"(\1+\2/\3)"),
    )
]


def fault_in_reference(text: str) -> str | None:
    return maths.fault_in_reference(_reference(text))


def grade(task: dict[str, Any], answer: str) -> float:
    expected = maths.parse_reference(_reference(task["answer"]))
    if not expected:
        raise ValueError("the task's answer is not a number or a formula")
    reply, *others = tagged(answer)
    marked = _marked(unstyled(reply))
    if others or marked is None:
        return 0.0
    if not getattr(expected[0], "is_number", False):
        formula = _STATED.split(marked)[-1].replace("`", "").replace("**", "").strip().removesuffix(".")
        return maths.verify(expected, lambda: maths.parse_reply(formula[-_LONGEST_FORMULA:]))
    amount = _amount(_respelt(marked))
    if amount is None or len(amount) > _LONGEST_FORMULA:
        return 0.0
    return maths.verify(expected, lambda: maths.parse(f"${_as_latex(amount)}$"))


def _reference(text: str) -> str:
    """Cut a reference down to its answer, and one that is a single number with a unit down to the number."""
    marked = _marked(unstyled(tagged(text)[-1])) or text
    bare = _UNIT.sub("", _respelt(marked)).strip()
    if re.fullmatch(r"-?\(\d+\+\d+/\d+\)", bare):
        return f"${bare}$"
    # Without a space, "2m" may be a formula.
    if re.fullmatch(r"-?[\d,.]+%?", bare) and not re.fullmatch(r"-?[\d.]+[a-zA-Z](\^.*)?", marked):
        return bare
    return marked


def _marked(text: str) -> str | None:
    """Return the last box or GSM8K's `#### N`, or else all the text. Boxes side by side are a hedge, and give None."""
    last_hashes = [*_AFTER_HASHES.finditer(text)][-1:]
    boxes = [*_BOXED.finditer(text)][-2:]
    if last_hashes and (not boxes or last_hashes[0].start() > boxes[-1].start()):
        return last_hashes[0][1]
    if len(boxes) == 2 and boxes[0][1] != boxes[1][1]:
        between = text[boxes[0].end() : boxes[1].start()]
        if re.fullmatch(r"(?:\W|\bor\b|\band\b|\bmaybe\b)*+", between):
            return None
    return boxes[-1][1].strip() if boxes else text


def _respelt(text: str) -> str:
    """Spell numbers in one way, and drop the markup and currency signs around them."""
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    word = text.strip(" .!").lower()
    return str(_WORDS.index(word)) if word in _WORDS else maths.spell_numbers(text)


def _amount(text: str) -> str | None:
    """Return the expression stated as the answer, or else the last one. A hedge or a denial gives None."""
    # A unit's power is no number, and a unit of one letter is no variable.
    text = _UNIT.sub(lambda unit: f" {unit['word']}" if len(unit["word"] or "") > 1 else " ", _without_asides(text))
    text = re.sub(r" {2,}", " ", text)
    found = [one for one in _EXPRESSION.finditer(text) if _HAS_VALUE.search(one[0])]
    kept = [one for one in found if not _is_denied(text, one)]
    if not kept or (kept[-1] is not found[-1] and any(one[0] == kept[-1][0] for one in found[-1:])):
        return None
    index = len(kept) - 1
    statements = [statement.end() for statement in _STATED.finditer(text) if statement.end() <= found[-1].start()]
    if statements:
        index = next((at for at, one in enumerate(kept) if one.start() >= statements[-1]), -1)
        if index < 0:
            return None
        if _SENTENCE_END.search(text[statements[-1] : kept[index].start()].lstrip()):
            index = len(kept) - 1
        while index + 1 < len(kept) and re.fullmatch(r"[ a-z]{0,20}[=≈] ?", _between(text, kept, index)):
            index += 1
    neighbours = (at for at in (index - 1, index) if 0 <= at < len(kept) - 1 and kept[at][0] != kept[at + 1][0])
    if any(_hedges(text, kept, at) for at in neighbours) or re.fullmatch(r"[\d.]+-[\d.]+", kept[index][0]):
        return None
    return kept[index][0]


def _without_asides(text: str) -> str:
    """Drop brackets such as "(from 40 + 33)" after a number, unless they offer another answer."""
    first = re.search(r"\d", text)

    def drop(aside: re.Match[str]) -> str:
        follows_a_word = first and first.start() < aside.start() and text[aside.start() - 1] not in "-+*/^=×:"
        return "" if follows_a_word and not re.match(r" \((?:or|maybe)\b", aside[0]) else aside[0]

    return _ASIDE.sub(drop, text)


def _is_denied(text: str, found: re.Match[str]) -> bool:
    return bool(_DENIED.search(text, max(0, found.start() - 30), found.start()) or _WITHDRAWN.match(text, found.end()))


def _between(text: str, found: list[re.Match[str]], index: int) -> str:
    return text[found[index].end() : found[index + 1].start()]


def _hedges(text: str, found: list[re.Match[str]], index: int) -> bool:
    """Say whether an expression and the next are offered together, as in "3 or 4" and "between 3 and 5"."""
    between, before = _between(text, found, index), text[max(0, found[index].start() - 8) : found[index].start()]
    is_range = between.strip() == "and" and before.lower() == "between "
    # "From 3 to 5" tells of a change, and "= 5, 6" of a list.
    return is_range or bool(_HEDGE.fullmatch(between) and not before.lower().endswith("from "))


def _as_latex(amount: str) -> str:
    amount = re.sub(r"(?:(?<!\\)|\\)(?:sqrt|√)\(([^()]*)\)", r"\\sqrt{\1}", amount)
    amount = re.sub(r"√([\d.]+)", r"\\sqrt{\1}", amount)
    amount = re.sub(r"(?<![\\a-z])pi|π", r"\\pi ", amount).replace("%", r"\%")
    amount = re.sub(r"(?<=\d) x (?=\d)|[×·]", "*", amount).replace("÷", "/")
    amount = re.sub(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d,])", lambda found: found[0].replace(",", ""), amount)
    # A bracket of the prose around it.
    for opener, closer in ("()", "{}"):
        if amount.count(opener) != amount.count(closer):
            amount = amount.lstrip(opener) if amount.count(opener) > amount.count(closer) else amount.rstrip(closer)
    return amount
