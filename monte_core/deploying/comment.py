"""A comparison as Markdown, for a pull request."""

from collections.abc import Iterator

from monte_core import views
from monte_core.evidence.label_metrics import TITLES
from monte_core.promotion.markdown import change, code, listed, table

_VERDICTS = {"better": "better than", "worse": "worse than", "unclear": "not shown to differ from"}
_MOST_FLIPS = 15
_LONGEST_TEXT = 200
"""With these, a comment stays within the 65,536 characters that GitHub takes."""


def comment(comparison: views.Comparison) -> str:
    return "\n\n".join(_paragraphs(comparison)) + "\n"


def _paragraphs(comparison: views.Comparison) -> Iterator[str]:
    delta, requirement, metric = comparison["delta"], comparison["requirement"], comparison["metric"]
    margin = requirement and requirement["margin"]
    yield f"### B is {_VERDICTS[delta['direction']]} A: {change(dict(delta), -(margin or 0))}"
    if comparison["mock"]:
        yield "**This is a rehearsal with simulated models. Its numbers say nothing about any model.**"
    if requirement:
        rule = requirement["rule"] + (f":{margin:g}" if margin else "")
        yield f"**The requirement `{rule}` is {'met' if requirement['met'] else 'not met'}:** {requirement['verdict']}."
    sides = {"A": comparison["a"], "B": comparison["b"]}
    yield table(
        ("Model", "Mean reward" if metric == "reward" else TITLES[metric], "Answers cut off or blank"),
        ((name, f"{side['score']:.3f}", f"{side['unfinished']:,}") for name, side in sides.items()),
    )
    facts = [f"{name} is {_short(side['model'])}" for name, side in sides.items()]
    grader = _short(comparison["grader"])
    facts.append(f"Exam: {_short(comparison['exam'])}, {comparison['tasks']:,} tasks, graded by {grader}")
    facts.append(f"Sampling: {_short(listed({**comparison['sampling'], 'repeats': comparison['repeats']}))}")
    facts += [f"Serving: {_short(listed(comparison['cohort']))}"] if comparison["cohort"] else []
    facts += [f"Warning: {code(warning)}" for warning in comparison["warnings"]]
    yield "\n".join(f"- {fact}" for fact in facts)
    for side in ("lost", "won"):
        if flips := comparison[side]:
            first = f" (the first {_MOST_FLIPS})" if flips[_MOST_FLIPS:] else ""
            yield f"<details><summary>Tasks that B {side}: {len(flips):,}{first}</summary>"
            yield "\n".join(map(_flip, flips[:_MOST_FLIPS]))
            yield "</details>"


def _flip(flip: views.Flip) -> str:
    texts = {"reference": flip["label"], "A": flip["before"]["text"], "B": flip["after"]["text"]}
    lines = (f"  - {name}: {_short(text)}" for name, text in texts.items() if text is not None)
    return "\n".join([f"- {_short(flip['prompt'])}", *lines])


def _short(text: str) -> str:
    return code(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...")
