"""`dataset check`."""

import json

from support.lab import write_rows


def add(monte, rows):
    return monte.json("dataset", "add", "--from-file", write_rows("rows.jsonl", rows), "--as", "rows")


def check(monte, rows, *flags):
    add(monte, rows)
    return monte.json("dataset", "check", "rows", *flags)


def flagged(report):
    return {kind: [one["rows"] for one in found] for kind, found in report["findings"].items() if found}


def answered(*pairs):
    return [{"prompt": prompt, "answer": answer} for prompt, answer in pairs]


def test_it_needs_no_experiment(monte):
    rows = answered(("Same", "spam"), ("same ", "ham"), ("twice", "ham"), ("Twice", "Ham"), ("odd\x1b[2J", "hma"))
    rows += answered(("word " * 2000, "ham"), *((f"q{n}", ("spam", "ham")[n % 2]) for n in range(10)))
    rows += [{"prompt": "Same", "system": "Another task.", "answer": "ham"}]
    report = check(monte, rows)
    assert flagged(report) == {"conflicts": [[1, 2]], "duplicates": [[3, 4]], "rare_labels": [[5]], "too_long": [[6]]}
    assert (report["ok"], report["exam"], report["lengths"]) == (False, None, "estimated")
    shown = monte.ok("dataset", "check", "rows").stdout
    assert "rows 1, 2: 2 answers: 'spam' in row 1, 'ham' in row 2" in shown
    assert "row 6: about 2,502 tokens" in shown
    assert "no answer was graded" in shown
    assert check(monte, answered(("a", '{"x": 1, "y": 2}'), ("b", "free text")))["ok"]
    assert flagged(check(monte, [{"prompt": "a"}] * 2)) == {"duplicates": [[1, 2]]}


def test_labels_are_read_as_the_only_experiments_grader_reads_them(tabled, monte):
    tabled.add([{"answer": label} for label in ("spam", "ham", "eggs")], "--grader", "label")
    monte.ok(*tabled.init_args([]))
    rows = answered(("a", "spam"), ("a", "It is spam."), ("b", "spam or ham"), ("c", "hma"))
    rows += [{"prompt": "d", "completion": "ham", "answer": "spam"}, {"prompt": "e", "completion": "x", "answer": "x"}]
    report = check(monte, rows + answered(*((f"q{n}", ("spam", "ham")[n % 2]) for n in range(10))))
    assert flagged(report) == {"wrong": [[3], [4], [5]], "ungradable": [[6]], "rare_labels": [[]]}
    assert "'eggs' is in the dev exam" in report["findings"]["rare_labels"][0]["problem"]
    assert (report["experiment"], report["graded"], report["without_reference"]) == ("x", 15, 14)


def test_json_calls_and_pairs(monte):
    def exam(grader, answer):
        monte.ok(
            "env", "add", "--eval", write_rows("e.jsonl", answered(("e", answer))), "--as", "e", "--grader", grader
        )
        return "--exam", "e"

    rows = answered(("a", '{"x": 1, "y": 2}'), ("a", '{"y":2,"x":1}'), ("b", "{'x': 1}"))
    assert flagged(check(monte, rows, *exam("json", "{}"))) == {"duplicates": [[1, 2]], "ungradable": [[3]]}

    call = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]}
    asked, after = (
        {"role": "user", "content": "a"},
        [{"role": "tool", "content": "1"}, {"role": "assistant", "content": "1"}],
    )
    rows = [{"messages": [asked, call]}, {"messages": [asked, call, *after]}]
    assert check(monte, rows, *exam("tool", '{"name": "look", "arguments": {}}'))["ok"]

    pairs = [("a", "1", "2"), ("a", "2", "1"), ("a", "1", "3"), ("b", "1", "1"), ("c", "1", "2")]
    rows = [{"prompt": prompt, "chosen": good, "rejected": bad, "answer": "1"} for prompt, good, bad in pairs]
    found = flagged(check(monte, rows, *exam("number", "1")))
    assert (found["conflicts"], found["wrong"]) == ([[1, 2], [4]], [[2]])


def test_no_exams_text_is_shown_or_sent_to_a_judge(lab, monte, serve, refuses):
    asked = []
    url = serve(lambda *_: asked.append(1) or (200, json.dumps({"choices": [{"message": {"content": "no"}}]})))
    lab.init().add("judged", 1, "--grader", "judge", "--grader-set", f"url={url}", "--grader-set", "model=m")
    rows = answered(*[("test question 1", "secret")] * 2, ("test question 1", "hidden"), ("free", "open"))
    add(monte, [{**row, "completion": row["answer"]} for row in rows])
    args = ["dataset", "check", "rows", "--exam", "judged", "--max-length", 1]
    refuses(args, "E_CONFIRM", "grade them?", "--yes")
    shown = monte.ok(*args, "--yes").output + monte.ok(*args, "--yes", "--json").output
    assert "not shown, since an exam holds the prompt" in shown
    assert "row 4: 'open': it earns 0" in shown
    assert not [word for word in ("question", "secret", "hidden") if word in shown]
    assert len(asked) == 2


def test_each_label_of_a_set_counts_and_a_number_is_no_label(lab, monte):
    rows = answered(
        *((f"q{n}", ("label-1, label-2", "label-2, label-1")[n % 2]) for n in range(6)), ("r", "label-1, label-3")
    )
    lab.add("sets", 4, "--grader", "labels")
    [rare] = check(monte, rows, "--exam", "sets")["findings"]["rare_labels"]
    assert (rare["rows"], rare["problem"]) == ([7], "'label-3' has 1 prompt")
    monte.ok("env", "add", "--eval", write_rows("e.jsonl", answered(("e", "1"))), "--as", "sums", "--grader", "number")
    assert check(monte, answered(*((f"q{n}", n // 2) for n in range(8))), "--exam", "sums")["ok"]
