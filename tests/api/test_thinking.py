"""Separating a model's thinking from its answer."""

from hypothesis import given
from hypothesis import strategies as st

from monte_core.api import split_thinking


@given(st.text(), st.text().filter(lambda text: "think>" not in text))
def test_thinking_never_reaches_the_answer(thinking, answer):
    for reply in (f"<think>{thinking}</think>\n{answer}", f"{thinking}</think>{answer}"):
        assert split_thinking(reply)[1] == answer.lstrip()
    assert split_thinking(answer) == ("", answer)
    assert split_thinking(f"<think>{answer}")[1] == ""
