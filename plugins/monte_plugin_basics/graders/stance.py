"""Which of the options that a reply mentions are its answer, for `label`, `labels` and `choice`.

Mentions that only commas and the like separate form a list, which is stated, denied or doubted as a whole. Each
pattern sees a short window of text, so the time taken is in proportion to the reply.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import attrs

from monte_plugin_basics.graders.markup import CORRECTION

_WINDOW = 100
_MARKS = r"""[ *_`"'“”‘’$()\[\]{}<>「」]*+"""
_NOUN = r"(?:(?:an?|the|option|choice|letter|label|answer)s? )*+"
_IS = r"(?:is|are|was|were|would be|should be|must be|seems(?: to be)?)"
_RIGHT = r"(?:correct|right|best|final)"
_ROLE = r"(?:answer|label|category|class|classification|intent|sentiment|verdict|topic|tag|queue|prediction)"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_JOINS = _pattern(
    r"(?:[\W_]|\d{1,4}[.)]|或者?|和|\\boxed|\b(?:or|and|nor|vs|maybe|perhaps|possibly|also|an?|option|choice|both|either)\b)*+"
)
_BREAK = re.compile(r"[.:;!?\n。]| [-–—] |—|\(")
_SENTENCE_END = re.compile(r"[.!?]\W*\s|[\n。]|\", ?\"\w+\":")
_VERB = _pattern(rf"{_MARKS}\b(?:is|are|was|were|has|have|would|does|do|can|cannot|seems?|refers?|means?)(?:n['’]t)?\b")
_OFFERS = _pattern(rf"{_MARKS}\.? ?are (?:the |all |both )?(?:options|choices|labels|possib)")
_GOES_ON = re.compile(r" [a-z]+ [a-z]")
_ITEM_SAYS = re.compile(r"[.):] [^\n]{1,40}? (?:is|are) (?!correct|the options)")
_IN_PROSE = re.compile(r"(?<![Oo]ne) \w+ \Z")
_STATES = _pattern(
    rf"(?:(?:(?<![a-z])(?:{_ROLE}s?|{_RIGHT} (?:option|choice|one)|my choice){_MARKS}"
    r"(?:here |to (?:this|the) question )?"
    rf"(?:{_IS}\b{_MARKS}:?|[:=])|\\boxed|答案(?:是|为|：|:)+|选|\b(?:classif|label|categori[sz])\w* (?:\w+ ){{0,2}}as"
    rf"|\bI(?:['’]d|['’]ll| would| will)? (?:choose|pick|select|go with|say))"
    rf"\n?{_MARKS}(?:(?:therefore|clearly|definitely|probably|most likely) )?(?:- )?{_NOUN}{_MARKS})\Z"
)
_CONFIRMS = _pattern(
    rf"{_MARKS}{_IS} (?:the )?(?:{_RIGHT}|answer)\b(?!\?)|{_MARKS}[-:–—]? ?correct{_MARKS}(?:[.!\n]|\Z)"
)
_CLAUSE_END = _pattern(
    r"[,.;!?\n，。(—]|(?<!\bnot):| - |\b(?:but|so|because|since|and|then|therefore|thus|hence|which)\b"
)
_NEGATES = _pattern(
    r"(?:\b(?:not(?! only| just)|no(?! doubt| question)|never|neither|nor|cannot|nothing|without|unlike|unlikely"
    r"|hardly|except|(?:rather|other) than|instead of|far from|opposed to|rules? out|eliminate|exclude"
    rf"|(?:wrong|incorrect) (?:{_ROLE}|option|choice)s?)\b|n['’]t\b)(?:\W++\w++){{0,6}}\W*+\Z"
    rf"|(?:\b(?:non|anti|un)[- ]?|anything but |不是|不属于|并非|非|不){_MARKS}\Z"
)
_REFUTES = _pattern(
    rf"{_MARKS}(?:(?:{_IS} (?:also |all |both |clearly )?|[-:–—] ?)(?:wrong|incorrect|unlikely|ruled out)\b"
    rf"|(?:{_IS} not|(?:is|are)n['’]t) (?:{_RIGHT}|the (?:{_RIGHT}|{_ROLE}))\b"
    rf"|[:?=]{_MARKS}(?:no|false){_MARKS}(?:[.,;!\n]|\Z)|-free\b)"
)
_DISMISSES = _pattern(rf"{_MARKS}(?:(?:is|are|was|were|does|do|would)(?: not|n['’]t)|cannot|can['’]t)\b")
_DOUBTS = _pattern(
    r"\b(?:or|maybe|perhaps|possibly|also|actually|alternatively|mean|no|(?:could|might|may|can) (?:also |well )?be"
    rf"|(?:it|this|that)(?: is|['’]s)(?: \w+ly)?)\b,? ?{_NOUN}{_MARKS}\Z"
)
_ALSO_RIGHT = _pattern(rf"{_MARKS}(?:{_IS} (?:also|possible|equally)|(?:could|might|may) |too\b|as well\b)")
_EXPLAINS = _pattern(
    r"\b(?:because|since|as|given|(?:al)?though|despite|while|whereas|due|explanation|reason|why|others?)\b|因为"
)
_STANDS_ALONE = _pattern(r"""[*_`"'”’$]*+(?:[)\]:.!,;。，]| ?[\n(–—]| - | because\b| since\b|\Z)""")
_OPENS_ITEM = re.compile(rf"(?:\A|[\n.;,!?])(?:[-•]|\d+[.)])?{_MARKS}(?:[-•] )?(?:(?i:option|choice) )?\Z")
_MARKS_ITEM = re.compile(r"""[*_`"']*+(?:[)\]:.,;?]| ?[\n(–—]| - |\Z)""")
_JUDGES = _pattern(r"[^\n]*?\b(?:not|wrong|incorrect|is|are|because)\b")
_ONLY_MARKS = re.compile(rf"[#\s]*+{_MARKS}(?i:option |choice )?{_MARKS}")


class Mention(NamedTuple):
    start: int
    end: int
    option: str


class Stance(NamedTuple):
    named: set[str]
    firm: bool = False
    """The reply states them as its answer, or opens with them."""


@attrs.frozen
class _List:
    mentions: list[Mention]
    before: str
    """The text since the list before it, or the end of that text."""
    after: str

    @property
    def options(self) -> set[str]:
        return {mention.option for mention in self.mentions}

    @property
    def stated(self) -> bool:
        return bool(_STATES.search(self.before) or _CONFIRMS.match(self.after))

    @property
    def denied(self) -> bool:
        if _NEGATES.search(_CLAUSE_END.split(self.before)[-1]) or self.before.lower().endswith("anything but "):
            return True
        return bool(_REFUTES.match(self.after) or (_DISMISSES.match(self.after) and not _STATES.search(self.before)))

    @property
    def is_bare_item(self) -> bool:
        """It heads an item of a list, and the item passes no judgement on it."""
        opens = _OPENS_ITEM.search(f"x{self.before}") or self.after.startswith(")")
        return bool(opens and _MARKS_ITEM.match(self.after) and not _JUDGES.match(self.after))


def affirmed(text: str, mentions: Iterable[Mention]) -> set[str]:
    """Return every option that the reply mentions and does not deny."""
    return _undenied(_lists(text, mentions))


def stance(text: str, mentions: Iterable[Mention]) -> Stance:
    """Return the options that the reply stands by: those that it states or opens with, or else all it does not deny."""
    lists = list(_lists(text, mentions))
    standing = [one for one in lists if not one.denied]
    statements = [index for index, one in enumerate(standing) if one.stated]
    opens = standing and _ONLY_MARKS.fullmatch(text, 0, standing[0].mentions[0].start)
    if not statements and not (opens and _STANDS_ALONE.match(standing[0].after)):
        return Stance(_undenied(lists))
    named: set[str] = set()
    end = 0
    for one in (standing[index] for index in statements or [0]):
        if CORRECTION.search(text, end, one.mentions[0].start):
            named.clear()
        named |= one.options
        end = one.mentions[-1].end
    named.update(_also_offered(text, standing[statements[-1] if statements else 0 :], stated=bool(statements)))
    withdrawn = (one.options for one in lists if one.mentions[0].start >= end and _REFUTES.match(one.after))
    return Stance(named.difference(*withdrawn), firm=True)


def _undenied(lists: Iterable[_List]) -> set[str]:
    """Return the options whose last mention is no denial."""
    named: set[str] = set()
    for one in lists:
        (named.difference_update if one.denied else named.update)(one.options)
    return named


def _also_offered(text: str, lists: list[_List], *, stated: bool) -> Iterator[str]:
    """Yield the options that the later lists offer beside the first one, and do not merely discuss."""
    same_sentence, explaining = True, False
    # After "The answer is B.", a list of the options explains them. After "B) copper", it goes on listing.
    listing = not stated or bool(re.match(r"\W*? \w", lists[0].after))
    for earlier, one in itertools.pairwise(lists):
        gap = earlier.mentions[-1].end, one.mentions[0].start
        same_sentence = same_sentence and not _SENTENCE_END.search(text, *gap)
        explaining = explaining or bool(_EXPLAINS.search(text, *gap))
        beside = (same_sentence and not _VERB.match(one.after)) or (listing and one.is_bare_item)
        if (beside and not explaining) or _DOUBTS.search(one.before) or _ALSO_RIGHT.match(one.after):
            yield from one.options


def _lists(text: str, mentions: Iterable[Mention]) -> Iterator[_List]:
    joined: list[list[Mention]] = []
    for mention in mentions:
        if joined and _JOINS.fullmatch(text, joined[-1][-1].end, mention.start):
            joined[-1].append(mention)
        else:
            joined.append([mention])
    groups = [part for group in joined for part in _cut(text, group)]
    for index, group in enumerate(groups):
        start, end = group[0].start, group[-1].end
        previous = groups[index - 1][-1].end if index else 0
        following = groups[index + 1][0].start if index + 1 < len(groups) else len(text)
        yield _List(group, text[max(previous, start - _WINDOW) : start], text[end : min(following + 1, end + _WINDOW)])


def _cut(text: str, group: list[Mention]) -> list[list[Mention]]:
    """Cut a list where a new statement begins, as in "B. A and C are wrong" and "Not A. B"."""
    gaps = [text[one.end : other.start] for one, other in itertools.pairwise(group)]
    if not gaps:
        return [group]
    breaks = [at for at, gap in enumerate(gaps, 1) if _BREAK.search(gap)]
    before, end = text[max(0, group[0].start - _WINDOW) : group[0].start], group[-1].end
    after = text[end : end + _WINDOW]
    cuts = []
    if _List(group[:1], before, "").denied:
        cuts = breaks[:1]
    elif _CONFIRMS.match(after):
        # "I thought of A and C. B is right."
        ends_prose = _IN_PROSE.search(before) and not (_STATES.search(before) or _DOUBTS.search(before))
        cuts = [len(gaps)] if ends_prose and gaps[-1].strip() == "." and gaps[-1] not in gaps[:-1] else []
    elif _REFUTES.match(after) or (_VERB.match(after) and not _OFFERS.match(after)):
        cuts = breaks[-1:] or ([1] if "," in gaps[0] and _STATES.search(before) else [])
    elif _ITEM_SAYS.match(after):
        cuts = [at for at in breaks if "\n" in gaps[at - 1]][-1:]
    elif _GOES_ON.match(after) and not _OFFERS.match(after):
        cuts = [at for at in breaks if "\n" in gaps[at - 1] and gaps[at - 1].strip()][-1:]
    return [group[: cuts[0]], group[cuts[0] :]] if cuts else [group]
