"""Replies as models really write them, read as a careful person would."""

import asyncio
import json

import pytest

from monte_core.api import Answer, Task
from monte_plugin_basics.graders import amounts
from monte_plugin_basics.graders.choice import Choice
from monte_plugin_basics.graders.label import Label, Labels
from monte_plugin_basics.graders.structured import SameJson
from monte_plugin_basics.graders.tool import Tool

QUIZ = "Which of these is a metal?\n\nA. wool\nB. copper\nC. chalk\nD. cork"
MAIL = Label(labels=("spam", "ham"))
MOOD = Label(labels=("positive", "negative", "neutral"))
TAGS = Labels(labels=("late", "damaged", "billing", "wrong item"))


def grade(grader, reference, reply, prompt="q", **fields):
    task = Task(id="1", messages=[{"role": "user", "content": prompt}], answer=reference)
    return asyncio.run(grader.grade(task, Answer(text=reply, **fields)))


def pairs(table):
    return [(reply, meant) for meant, replies in table.items() for reply in replies]


@pytest.mark.parametrize(
    ("reply", "meant"),
    pairs(
        {
            "spam": [
                "This is spam, not ham.",
                "It's not ham, it's spam.",
                "Not ham. Spam.",
                "Spam. It is not something that you signed up for.",
                "There is no doubt that this is spam.",
                "This is not only rude but spam.",
                "I don't know the sender, so it is spam.",
                "Label: spam\nReason: ham would name the customer.",
                "Ham would have a greeting. <answer>spam</answer>",
                '{"reason": "ham has no links", "label": "spam"}',
                "Spam rather than ham",
                "Spam: yes\nHam: no",
            ],
            "ham": ["Not spam; ham.", "This isn't spam. It is ham.", "ham (not spam)", "Ham, because it is no spam."],
            None: [
                "This isn't spam.",
                "This isn’t spam.",
                "This is definitely **not** spam",
                "It is not a spam message.",
                "I don't think this is spam.",
                "I wouldn't call it spam.",
                "It doesn't look like spam to me.",
                "No spam here.",
                "not_spam",
                "not-spam",
                "Never spam.",
                "Neither spam nor ham.",
                "Spam? No.",
                "Spam: false",
                "It is unlikely to be spam.",
                "It cannot be classified as spam.",
                "Label: not spam",
                "spam or ham",
                "spam/ham",
                "Spam\nHam",
                "It could be spam. It could also be ham.",
                "Answer: spam or ham",
                "Spam. Or maybe ham.",
                "<answer>spam</answer> <answer>ham</answer>",
                "antispam",
            ],
        }
    ),
)
def test_label(reply, meant):
    assert [label for label in MAIL.labels if grade(MAIL, label, reply).reward] == ([meant] if meant else [])


@pytest.mark.parametrize(
    ("reply", "meant"),
    pairs(
        {
            "positive": ["The sentiment is positive, although one remark is negative.", "Positive. Nothing negative."],
            "neutral": ["It is neither positive nor negative, so neutral.", "Not positive or negative: neutral"],
            None: ["It is not very positive.", "Both positive and negative.", "positive, negative, neutral"],
        }
    ),
)
def test_label_of_three(reply, meant):
    assert [label for label in MOOD.labels if grade(MOOD, label, reply).reward] == ([meant] if meant else [])


@pytest.mark.parametrize("prompt", ["q", QUIZ])
@pytest.mark.parametrize(
    ("reply", "meant"),
    pairs(
        {
            "B": [
                "B. copper",
                "B) copper. A is a fibre, and C is a rock.",
                "The correct answer is B. Option A is incorrect. Option C is incorrect.",
                "The answer is (B).\n\nWhy not the others?\nA) wool is a fibre\nC) chalk is a rock",
                "A is wrong. C is wrong. D is wrong. So B.",
                "It's not A, C or D. It's B.",
                "I'd go with B, since A and D burn.",
                "The answer is A. Wait, wool is a fibre. The answer is B.",
                "**B**\n\nA and D come from living things.",
                "Answer:\nB",
                "Answer: b",
                "`B`",
                "Final answer: $\\boxed{\\text{B}}$",
                "<answer>\n(b)\n</answer>",
                "A metal conducts, so B.",
                "Option B",
                "I thought of A and C. B is correct.",
                "B. copper\n\nA) wool is a fibre\nC) chalk is a rock",
                "The answer is B.\nA) wool is a fibre\nC) chalk is a rock",
                "La réponse est B.",
                "选B",
            ],
            "A": ["A", "A.", "A is correct, B is not.", "The answer is A because B is too heavy."],
            None: [
                "Not B.",
                "B is wrong.",
                "B is not the answer.",
                "The answer isn't B.",
                "Either B or C.",
                "B and C",
                "The answer is B or C.",
                "The answer is B, C",
                "Answer: B\nAnswer: C",
                "A. wool\nB. copper\nC. chalk\nD. cork",
                "B. copper\nA. wool\nC. chalk\nD. cork",
                "A, B, C, D",
                "ABCD",
                "I don't know.",
                "A metal is shiny.",
            ],
        }
    ),
)
def test_choice(prompt, reply, meant):
    assert [letter for letter in "ABCD" if grade(Choice(), letter, reply, prompt).reward] == ([meant] if meant else [])


@pytest.mark.parametrize(
    ("reply", "meant"),
    pairs({"B": ["copper", "The answer is copper.", "Copper, not wool."], None: ["B. wool", "wool or copper"]}),
)
def test_choice_by_an_options_text(reply, meant):
    assert [letter for letter in "ABCD" if grade(Choice(), letter, reply, QUIZ).reward] == ([meant] if meant else [])


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("60", ["60km/h", "60 mph", "60 m/s^2", "60°C", "60 kg.", "€60", "60 m²", "$60.00"], ["2 m^60", "160 km"]),
        ("2", ["It is 2 cm^3", "two"], ["12 cm^2", "12 m²", "2 1/2", "2½", "1/2", "\\sqrt{2}", "2\\pi", "2^3", "3.2"]),
        ("12", ["\\boxed{12 \\text{ cm}^2}", "```\n12\n```", '{"answer": 12}', "12 [1]", "*12*"], ["12 or 13"]),
        ("12", ["It is 12, not 13.", "The answer is 12. That took 3 steps."], ["It is not 12.", "12-13", "11 to 12"]),
        ("12", ["Answer: 3 x 4 = 12", "There are 12 eggs (3 rows of 4)."], ["11, 12", "between 10 and 12"]),
        ("12", ["The answer is 12, because 24 / 2 is that.", "<answer>12 eggs</answer> in 3 rows"], ["more than 12"]),
        ("3", [], ["There are 12 eggs (in rows of 3).", "The answer is 12. That took 3 steps.", "It is 12, not 3."]),
        (
            "12",
            ["\\boxed{12}\n\n#### Step 3"],
            ["\\boxed{11} or \\boxed{12}", "<answer>11</answer><answer>12</answer>"],
        ),
        ("5/2", ["2 1/2", "2½", "2\\frac{1}{2}", "2 and 1/2", "2.5 cups"], ["1/2", "2"]),
        ("2 1/2", ["2.5", "5/2"], ["1", "2"]),
        ("4\\sqrt{2}", ["4\\sqrt(2)", "4*sqrt(2)", "4√2", "\\boxed{\\sqrt{32}}"], ["4", "2"]),
        ("8000", ["8,000", "8 000", "$8{,}000$", "8 thousand", "8 \\times 10^3"], ["8", "8.000"]),
        ("-7", ["-7", "negative 7", "−7 °C", "x = -7"], ["7", "10-7"]),
        ("25%", ["25%", "25 percent", "0.25"], ["2.5%"]),
        ("60 km/h", ["60", "60 km/h"], ["61 km/h"]),
        ("$1,200", ["1200", "1,200 dollars"], ["200"]),
    ],
)
def test_number(reference, right, wrong):
    assert amounts.fault_in_reference(reference) is None
    rewards = {reply: amounts.grade({"answer": reference}, reply) for reply in right + wrong}
    assert rewards == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ('{"a": 1}', ['As [2] says {roughly}: {"a": 1}', '[Note] {"a": 1} [1-2]'], ['{"a": 2, "a": 1}']),
        ('{"a": 1}', ['<answer>{"a": 1}</answer> not {"a": 2}', '```JSON\n{"a": 1}\n```'], ['{"a": 1']),
        ('{"a": 1}', ['Like {"a": 0}:\n```\n{"a": 1}\n```'], ['Like {"a": 1}:\n```json\n{"a": 0}\n```']),
        ('{"a": 1}', ['```json\n{"a": 1}'], ['```json\n{"a": 1}\n```\nor\n```json\n{"a": 2}\n```']),
        ('{"a": 1}', ['```python\nprint(x)\n```\n```json\n{"a": 1}\n```', 'Shape {"a": ...}, so {"a": 1}'], []),
        ('{"a": "```x```"}', ['```json\n{"a": "```x```"}\n```'], []),
        ("```\n[1, 2]\n```", ["[1, 2]", "See [3].\n```json\n[1, 2]\n```"], ["[1, 2] or [2, 1]"]),
    ],
)
def test_json(reference, right, wrong):
    assert SameJson().fit([reference]) == {}
    rewards = {reply: grade(SameJson(), reference, reply).reward for reply in right + wrong}
    assert rewards == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize("reference", ["late, damaged", "Damaged;late", '["late", "damaged"]', "['damaged', 'late']"])
def test_labels(reference):
    right = ["damaged,late", '["Late", "damaged"]', "- late\n- damaged", "It was late and damaged, but not billing."]
    right += ["late, damaged, late", '```json\n["late", "damaged"]\n```', '{"labels": ["late", "damaged"]}']
    wrong = ["late", "late, damaged, billing", "late, damaged, lost", "late or damaged", "late, not damaged", "none"]
    rewards = {reply: grade(TAGS, reference, reply).reward for reply in right + wrong}
    assert rewards == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


def test_labels_can_be_none_and_give_partial_credit():
    assert [grade(TAGS, "[]", reply).reward for reply in ("[]", "None.", "", "Hello", "late")] == [1, 1, 0, 0, 0]
    partial = grade(Labels(labels=TAGS.labels, partial=True), "late, damaged", "late, billing, wrong_item")
    assert (partial.reward, partial.parts) == (1 / 4, {"precision": 1 / 3, "recall": 1 / 2})


def test_labels_are_fitted_once_and_for_all():
    options = Labels().fit(['["a, b", "c"]', "c; d"])
    assert options == {"labels": ["a, b", "c", "d"]} == Labels(**options).fit(["a, b"])


def call(name="timer", **arguments):
    return {"id": "7", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def written(*calls):
    return "\n".join(f"<tool_call>{json.dumps(one['function'])}</tool_call>" for one in calls)


@pytest.mark.parametrize(
    ("calls", "reward"),
    [
        ([call(minutes=2, loud=True), call("light")], 1),
        ([call("light"), call(loud=True, minutes=2.0)], 1),
        ([call(minutes="2", loud=True), call("light")], 0),
        ([call(minutes=2, loud=1), call("light")], 0),
        ([call(minutes=2), call("light")], 0),
        ([call(minutes=2, loud=True)], 0),
        ([call(minutes=2, loud=True), call("light"), call("light")], 0),
        ([call("alarm", minutes=2, loud=True), call("light")], 0),
        ([{"function": {"name": "timer", "arguments": '{"minutes": 2'}}, call("light")], 0),
        ([], 0),
    ],
)
def test_tool_grades_alike_whether_or_not_the_server_parses_calls(calls, reward):
    reference = written(call(minutes=2, loud=True), call("light"))
    assert grade(Tool(), reference, "On it.", tool_calls=calls).reward == reward
    assert grade(Tool(), reference, f"On it.\n{written(*calls)}").reward == reward


def test_tool_wants_words_where_the_reference_calls_nothing():
    assert [grade(Tool(), "Hello!", reply).reward for reply in ("Hi.", "", written(call()))] == [1, 0, 0]
