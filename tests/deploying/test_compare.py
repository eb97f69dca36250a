"""`compare`, and its gate."""

import json
from pathlib import Path

import pytest

from monte_core import Workspace
from monte_core.api import Choice, GateNotMet, Refusal
from monte_core.testing import Monte
from support.lab import write_rows

TABLE = ("--serving", "table", "--yes")


def models(lab, *right, tasks=40):
    """Write `checks.csv`, and a model for each range of tasks that it gets right."""
    Path("checks.csv").write_text("prompt,answer\n" + "".join(f"dev {n},yes\n" for n in range(tasks)))
    return [lab.model(f"m{at}", ["yes" if n in own else "no" for n in range(tasks)]) for at, own in enumerate(right)]


def test_it_gives_the_numbers_of_an_experiment(tabled, monte):
    a, b = models(tabled, range(10), range(2, 30))
    compared = monte.json("compare", a, b, "--exam", "checks.csv", *TABLE)
    assert (compared["a"]["score"], compared["b"]["score"]) == (0.25, 0.7)
    assert [flip["prompt"] for flip in compared["lost"]] == ["dev 0", "dev 1"]
    assert (len(compared["won"]), compared["changed"], compared["requirement"]) == (20, 22, None)
    assert monte.json("env", "list") == []

    replies = [["yes" if n in own else "no" for n in range(40)] for own in (range(10), range(2, 30))]
    tabled.add([{"answer": "yes"}] * 40).begin(replies[0])
    assert compared["delta"] == tabled.cycle(replies[1])["results"][0]["delta"]
    assert monte.json("compare", a, b, "--exam", "dev", *TABLE)["delta"] == compared["delta"]


@pytest.mark.parametrize(
    ("right", "require", "met"),
    [
        (range(30), "better", True),
        (range(22), "better", False),
        (range(20), "better", False),
        (range(20), "not-worse:0.1", True),
        # Forty tasks cannot show so small a margin, even for the same answers.
        (range(20), "not-worse:0.02", False),
        (range(10), "not-worse:0.1", False),
    ],
)
def test_the_gate(tabled, monte, right, require, met):
    a, b = models(tabled, range(20), right)
    args = ["compare", a, b, "--exam", "checks.csv", "--require", require, "--markdown", "pr.md", *TABLE]
    result, printed = monte(*args), json.loads(monte(*args, "--json").stdout)
    assert (result.exit, printed["requirement"]["met"]) == (0 if met else 19, met)
    assert printed.get("error", {}).get("code") == (None if met else "E_GATE")
    assert printed["delta"]["value"] == pytest.approx((len(right) - 20) / 40)
    assert "delta of B over A" in result.stdout
    assert f"`{require}` is {'met' if met else 'not met'}" in Path("pr.md").read_text()


def test_python_gets_the_comparison_with_the_refusal(tabled, monte):
    a, b = map(str, models(tabled, range(20), range(5)))
    with pytest.raises(GateNotMet) as raised:
        Workspace(monte.root).compare(a, b, exam="checks.csv", require="better", serving=Choice(name="table"), yes=True)
    assert raised.value.comparison["delta"]["direction"] == "worse"
    with pytest.raises(Refusal, match="concurrency must be at least 1"):
        Workspace(monte.root).compare(a, b, exam="checks.csv", concurrency=-1, serving="table", yes=True)


def test_an_endpoint_is_a_side_and_the_plan_says_so(tabled, monte, serve, refuses):
    [a] = models(tabled, range(4), tasks=8)
    reply = json.dumps({"choices": [{"message": {"content": "yes"}, "finish_reason": "stop"}]})
    hosted = f"url={serve(lambda *_: (200, reply))}/v1,model=big"
    unconfirmed = monte("compare", a, hosted, "--exam", "checks.csv", "--serving", "table")
    assert (unconfirmed.exit, "tasks will leave this machine" in unconfirmed.stderr) == (7, True)
    assert monte.json("compare", a, hosted, "--exam", "checks.csv", *TABLE)["delta"]["won"] == 4
    assert monte.json("compare", hosted, hosted, "--exam", "checks.csv", "--yes")["cohort"] is None
    refuses(["compare", a, "https://h/v1", "--exam", "checks.csv"], "E_REFUSAL", "without a model", "url=")


def test_a_failure_is_never_a_score_or_a_verdict(tabled, monte, refuses):
    [a] = models(tabled, range(40))
    b = tabled.model("b", ["yes"] * 39 + ["FAIL"])
    args = ["compare", b, a, "--exam", "checks.csv", "--require", "better", "--markdown", "pr.md", *TABLE]
    refuses(args, "E_SERVING", "A has no graded answer to 1 of 40 tasks", "again")
    assert not Path("pr.md").exists()


def test_a_sealed_exam_is_refused_until_its_claim_and_then_counts_as_seen(tabled, monte, refuses, tmp_path):
    tabled.add([{"answer": "yes"}] * 40).begin(["no"] * 40)
    tabled.cycle(["yes"] * 40)
    write_rows("copy.jsonl", [{"prompt": "  TEST 7", "answer": "yes"}, {"prompt": "new", "answer": "yes"}])
    refuses(["compare", "base", "next", "--exam", "test", *TABLE], "E_REFUSAL", "x has sealed in test@1", "claim")
    teammate = Monte(tmp_path / "other", {"MONTE_VAULT": str(monte.root / "vault")})
    assert (
        "has 1 of the prompts" in teammate.refusal("compare", "base", "next", "--exam", "copy.jsonl", *TABLE)["cause"]
    )
    monte.ok("compare", "base", "next", "--exam", "dev", *TABLE)
    tabled.claim()
    assert monte.json("status", "x")["visible_uses"] == 0

    teammate.ok("compare", "base", "next", "--exam", "copy.jsonl", *TABLE)
    monte.ok("compare", "base", "next", "--exam", "test", *TABLE)
    assert "1 other claims and 2 visible uses" in monte.ok(*tabled.init_args(["no"] * 40, name="y")).stderr
    monte.ok("fsck")


def test_the_usual_flags_apply(tabled, monte, refuses):
    Path("t.csv").write_text("Text;Queue\n" + "".join(f"dev {n};{'ab'[n < 5] * 3}\n" for n in range(40)))
    a, b = tabled.model("a", ["It is aaa."] * 40), tabled.model("b", ["bbb"] * 5 + ["aaa"] * 35)
    args = ["compare", a, b, "--exam", "t.csv", "--prompt-column", "text", "--answer-column", "queue", *TABLE]
    labelled = monte.json(*args, "--grader", "label", "--metric", "balanced_accuracy", "--max-tokens", 9)
    assert (labelled["a"]["score"], labelled["b"]["score"], labelled["sampling"]["max_tokens"]) == (0.5, 1, 9)
    assert monte.json(*args, "--grader", "label")["a"]["score"] == 35 / 40
    refuses([*args, "--metric", "macro_f1"], "E_REFUSAL", "needs labels", "--grader label")
    for require in ("worse", "not-worse", "not-worse:0", "not-worse:-1", "not-worse:nan", "not-worse:1e999", ""):
        refuses([*args, "--require", require], "E_REFUSAL", "--require cannot be", "not-worse:0.02")
    refuses([*args, "--markdown", "no/such.md"], "E_REFUSAL", "cannot be written", "--markdown")
    refuses(["compare", a, b, "--exam", "nope", *TABLE], "E_NOT_FOUND", "no environment is named", "env add")


def test_a_promoted_folder_is_scored_as_shipped(packed, monte):
    packed.serving = ["--serving", "packed", "--serving-set", "quant=q2"]
    folder = packed.promoted(rows=("--system", "Say yes."))
    models(packed)
    result = monte.ok("compare", "base", folder, "--exam", "checks.csv", *packed.serving, "--yes", "--json")
    assert json.loads(result.stdout)["b"]["score"] == 38 / 40
    assert len(Path("conversions.txt").read_text().split()) == 2
    assert "B is asked without the system prompt that it was promoted with" in result.stderr


def test_text_stays_text_in_the_markdown(tabled, monte):
    from markdown_it import MarkdownIt

    hostile = "``` @everyone </details><img src=x> | [a](http://b)\n# `"
    write_rows("checks.jsonl", [{"prompt": f"dev {n}", "answer": hostile} for n in range(20)])
    a, b = tabled.model("a`<b>", ["`"] * 20), tabled.model("b", [hostile] * 20)
    monte.ok("compare", a, b, "--exam", "checks.jsonl", "--markdown", "pr.md", *TABLE)
    page = MarkdownIt().enable("table").render(Path("pr.md").read_text())
    assert page.count("<code>``` @everyone &lt;/details&gt;&lt;img src=x&gt; | [a](http://b) # `</code>") == 30
    assert (page.count("@everyone"), page.count("</details>"), "<b>" in page) == (30, 1, False)


def test_a_rehearsal_says_so(tabled, monte):
    models(tabled)
    result = monte.ok("compare", "a/b", "c/d", "--exam", "checks.csv", "--serving", "mock", "--markdown", "pr.md", "-y")
    assert "[mock]" in result.stdout
    assert "rehearsal" in Path("pr.md").read_text()
