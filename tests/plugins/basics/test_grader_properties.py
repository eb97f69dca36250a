"""What holds for every reply: no credit for nothing, none for everything, and a cost in proportion to its length."""

import asyncio
import json
import string
import time
import timeit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monte_core.api import Answer, Task
from monte_plugin_basics.graders import amounts
from monte_plugin_basics.graders.choice import Choice
from monte_plugin_basics.graders.label import Label, Labels
from monte_plugin_basics.graders.structured import SameJson
from monte_plugin_basics.graders.text import Contains, Exact
from monte_plugin_basics.graders.tool import Tool

WORDS = ["spam", "ham", "late", "top up", "card_lost", "yes", "no", "退款", "7", "not urgent", "urgent", "A"]
SEPARATORS = [", ", ",", " ", " or ", " and ", "/", "\n", "\n\n", "; ", " | ", ". ", " - ", "? "]
OPENINGS = ["", "The answer is ", "Answer: ", "It could be ", "Options:\n", "Label: ", "I choose ", "One of "]
CLOSINGS = ["", ".", "?", " is correct.", " are the options.", "\nHope that helps!"]
MARKS = ["{}", "({})", "**{}**", '"{}"', "- {}", "{})", "{}.", "<answer>{}</answer>", "\\boxed{{{}}}", "Answer: {}"]


def reward(grader, reference, reply, prompt="q"):
    task = Task(id="1", messages=[{"role": "user", "content": prompt}], answer=reference)
    return asyncio.run(grader.grade(task, Answer(text=reply))).reward


@st.composite
def listing(draw, options):
    mark = draw(st.sampled_from(MARKS))
    items = draw(st.sampled_from(SEPARATORS)).join(map(mark.format, draw(st.permutations(options))))
    return draw(st.sampled_from(OPENINGS)) + items + draw(st.sampled_from(CLOSINGS))


@given(st.text(" \t\r\n\u00a0\u3000", max_size=6), st.sampled_from([*WORDS, "[]", '""', "null", "0", "none"]))
def test_no_grader_credits_a_blank_reply(blank, word):
    graders = [Exact(), Contains(), Label(labels=(word,)), Labels(labels=(*WORDS, '""', "null", "0", "none"))]
    rewards = [reward(grader, word, blank) for grader in [*graders, Tool()]]
    rewards += [reward(Choice(), "A", blank), amounts.grade({"answer": "0"}, blank)]
    rewards += [reward(SameJson(partial=True), json.dumps(value), blank) for value in (word, "", None, {}, [])]
    assert not any(rewards)


@given(st.data(), st.lists(st.sampled_from(WORDS), min_size=2, max_size=5, unique=True))
def test_label_never_credits_a_reply_that_lists_every_label(data, labels):
    reply = data.draw(listing(labels))
    assert not any(reward(Label(labels=tuple(labels)), label, reply) for label in labels)


@given(st.data(), st.integers(2, 10), st.booleans(), st.sampled_from(["{}", "{}. {}", "{}) {}", "({}) {}", "{}: {}"]))
def test_choice_never_credits_a_reply_that_lists_every_option(data, count, lettered, form):
    texts = ["wool", "copper wire", "chalk", "cork", "12", "a cat", "ice", "tin", "red oak", "sand"]
    options = dict(zip(string.ascii_uppercase, texts[:count], strict=False))
    prompt = "\n".join(["Which?", *(f"{letter}. {text}" for letter, text in options.items() if lettered)])
    reply = data.draw(listing([form.format(*option) for option in options.items()]))
    assert not any(reward(Choice(), letter, reply, prompt) for letter in options)


PIECES = [" ", "\n", "a", "A ", "spam ", "not ", "or ", "B) copper ", "B. ", "Answer: ", "is correct. ", "wait ", "("]
PIECES += ["[", "{", '{"a":', '"', "\\", "```", "<answer>", "</answer>", "\\boxed{", "}", "1", "1,", "1.", "1+", "1 km"]
PIECES += ["*", "-", "$", "#### ", "[1] ", "<tool_call>", ", ", "= "]
GRADES = {
    "label": lambda reply: reward(Label(labels=("spam", "ham", "a")), "spam", reply),
    "labels": lambda reply: reward(Labels(labels=("spam", "ham")), "spam", reply),
    "choice": lambda reply: reward(Choice(), "B", reply, "Which?\nA. wool\nB. copper"),
    "number": lambda reply: amounts.grade({"answer": "12"}, reply),
    "json": lambda reply: reward(SameJson(), '{"a": 1}', reply),
    "tool": lambda reply: reward(Tool(), '{"name": "f"}', reply),
}


@pytest.mark.parametrize("name", GRADES)
@settings(max_examples=25)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join))
def test_grading_costs_in_proportion_to_the_reply(name, unit):
    def cost(length):
        reply = f"B {unit * (length // len(unit))} x"
        return min(timeit.repeat(lambda: GRADES[name](reply), timer=time.thread_time, repeat=2, number=1))

    # No speed is asserted, only its growth: 32 times the length would cost a quadratic rule 1,024 times as much.
    assert cost(32_000) < 200 * cost(1_000)
