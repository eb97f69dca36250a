"""What each grader makes of a reply. test_grading_runs.py runs them through the CLI."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monte_core.api import Answer, Refusal, Task
from monte_plugin_basics.graders import amounts, maths
from monte_plugin_basics.graders.choice import Choice
from monte_plugin_basics.graders.label import Label, Labels
from monte_plugin_basics.graders.number import Number
from monte_plugin_basics.graders.structured import SameJson
from monte_plugin_basics.graders.text import Contains, Exact
from monte_plugin_basics.graders.tool import Tool


def reward(grader, reference, reply):
    task = Task(id="1", messages=[{"role": "user", "content": "q"}], answer=reference)
    return asyncio.run(grader.grade(task, Answer(text=reply))).reward


BANKING = Label(labels=("card_not_working", "virtual_card_not_working", "reverted_card_payment?", "pin", "Top up"))
NUMBERS = Label(labels=("1", "1.1", "1.10", "007", "7"))
CASES = [
    (Exact(), "Café", [" CAFE\u0301\n"], ["Café.", "cafe", ""]),
    (Exact(), "1.10", ["1.10"], ["1.1"]),
    (Contains(), "Paris", ["It is PARIS."], ["Pari s", ""]),
    (BANKING, "virtual_card_not_working", ["Virtual_card_not_working."], ["card_not_working"]),
    (BANKING, "card_not_working", ["**card_not_working**"], ["virtual_card_not_working", "card_not_working_today"]),
    (BANKING, "reverted_card_payment?", ["reverted_card_payment?"], ["reverted_card_paymen"]),
    (BANKING, "pin", ["The PIN queue: pin", "pin, not shipping"], ["shipping", "pin or top up", ""]),
    (Label(labels=("urgent", "not urgent")), "not urgent", ["It is not urgent."], ["urgent"]),
    (Label(labels=("C", "C++", "(none)")), "C++", ["c++"], ["C", "(none) C++"]),
    (Label(labels=("退款", "配送")), "退款", ["这是退款问题"], ["退款或配送"]),
    (Label(labels=("A", "B", "I", "M")), "B", ["b", "I'm sure it is a B"], ["A or B"]),
    (NUMBERS, "1.10", ["It is 1.10."], ["1.1", "1.100"]),
    (NUMBERS, "1", ["1."], ["1.5", "-1", "0.1", "11"]),
    (NUMBERS, "007", ["007"], ["7"]),
    (Choice(), "B", ["b", "(B)", "B. Paris", "B) A city", "Answer: **B**", "I think B", "\\boxed{B}"], ["", "Bob"]),
    (Choice(), "B", ["Not A. The answer is B, C is wrong", "the answer is (b)."], ["The answer is not B"]),
    (Choice(), "A", ["The correct answer is A rather than B.", "The answer is A given that B is a gas"], ["I pick B"]),
    (Choice(), "B", ["A good pick is B"], ["The answer is A rather than B.", "Answer: A rather than B"]),
    (Choice(), "(a)", ["A is right"], ["A or B", "The answer is A or B", "A) x B) y", "A cat", "The answer is a cat"]),
    (SameJson(), '{"a": 1, "b": [true]}', ['{"b":[true],"a":1.0}', 'Sure:\n```json\n{"a":1,"b":[true]}\n```'], [""]),
    (SameJson(), '{"a": 1}', ['See [1]: {"a": 1}'], ['{"a": true}', '{"a": "1"}', '{"a": 1, "b": 2}', "[" * 99_999]),
    (SameJson(), '{"a": 1}', [], ['{"a": 1} or {"a": 2}', '{"b": {"a": 1}', '[{"a": 1}]', '{"a": NaN}']),
    (SameJson(), "[1, 2]", ["[1,2]"], ["[2, 1]", "[1, 2, 3]"]),
]


@pytest.mark.parametrize(("grader", "reference", "right", "wrong"), CASES)
def test_replies(grader, reference, right, wrong):
    for revision in (grader, *getattr(grader, "earlier", list)()):
        rewards = {reply: reward(revision, reference, reply) for reply in right + wrong}
        assert rewards == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0), revision.info.revision


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("42", ["42", "It is 42", "6*7 = 42", "**42**", "First 40, then 2 more: 42 apples"], ["", "420", "-42"]),
        ("5000000", ["about 5 million people", "0.005 Billion"], ["5"]),
        ("5", ["5"], ["5 million", "-$5"]),
        ("-5", ["-$5", "The change is -$5."], ["$5"]),
        ("1,000", ["It costs $1000.", "1e3", "1,000.00"], ["1.000"]),
        ("1/2", ["0.5", ".5", "\\boxed{\\frac{1}{2}}", "50%"], ["2", "It is -.5"]),
        ("\\sqrt{2}", ["\\sqrt{2}", "$2^{1/2}$"], ["2"]),
        ("x^2+1", ["x^2+1", "So $1+x^2$"], ["1"]),
        ("+5", ["5", "+5"], ["\u22125"]),
        ("0.0000001", ["1e-7"], ["0.0000002"]),
        ("12345678901234567890", [], ["12345678901234567891"]),
        ("3 a day for 24 days\n#### 72", ["72"], ["24"]),
    ],
)
@pytest.mark.parametrize("rule", [maths, amounts])
def test_number(rule, reference, right, wrong):
    assert Number().fit([reference]) == {}
    rewards = {reply: rule.grade({"answer": reference}, reply) for reply in right + wrong}
    assert rewards == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize("rule", [maths, amounts])
def test_number_gives_up_on_a_tower_of_powers(rule, monkeypatch):
    assert rule.grade({"answer": "42"}, "\\boxed{42}") == 1
    monkeypatch.setattr(maths, "_CPU_SECONDS", 0.5)
    assert rule.grade({"answer": "42"}, "\\boxed{9^{9^{9^9}}}") == 0


@given(st.lists(st.text("aAi1.?_ -'卡", min_size=1, max_size=5).filter(str.strip), min_size=1, max_size=6))
def test_any_label_names_itself_and_no_other(answers):
    options = Label().fit(answers)
    assert options == Label().fit(answers[::-1])
    grader = Label(**options)
    for reply in answers:
        same = reply.strip().lower() == answers[0].strip().lower()
        assert reward(grader, answers[0], reply) == same


@pytest.mark.parametrize(
    ("grader", "reference", "cause"),
    [
        (Label(labels=("yes", "no")), "yse", "not one of the labels"),
        (Choice(), "Paris", "not the letter of a choice"),
        (SameJson(), "{a: 1}", "not JSON"),
        (Labels(labels=("late", "lost")), "late, lsot", "'lsot', which is not a label"),
        (Labels(), '[{"a": 1}]', "not a list of labels"),
        (Tool(), '{"tool": "timer"}', "not a call"),
        (Tool(), "Paris", "calls no tool"),
        (Number(), "Paris", "not a number"),
        (Number(), "1,5", "decimal comma"),
        (Number(), "2024-01-02", "date"),
    ],
)
def test_a_reference_that_could_never_be_graded_is_refused(grader, reference, cause):
    with pytest.raises(Refusal, match=cause):
        grader.fit([reference])
