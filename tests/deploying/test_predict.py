"""`predict`."""

import csv
import json
from pathlib import Path

from support.lab import read_rows, write_rows

REPLIES = {"a": "=1+1", "b": "two\nlines", "c": "FAIL"}


def test_each_row_keeps_its_cells_and_gets_its_reply(tabled, monte, refuses):
    folder = tabled.promoted(others=REPLIES)
    Path("new.csv").write_text("Ticket;Text;Reply\n7;a;old\n\n8;b;\n8;b;\n")
    assert monte.json("predict", folder, "new.csv", "--out", "out.csv")["rows"] == 3
    with Path("out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["ticket", "text", "reply", "model_reply", "truncated"],
            ["7", "a", "old", "'=1+1", "False"],
            *[["8", "b", "", "two\nlines", "False"]] * 2,
        ]
    monte.ok("predict", folder, "new.csv", "--out", "out.jsonl")
    assert read_rows("out.jsonl")[0]["model_reply"] == "=1+1"
    assert not list(Path().glob("*.partial"))
    for out, cause in [("out.csv", "exists"), ("new.csv", "exists"), ("o.xlsx", "kind"), (folder / "o.csv", "verify")]:
        refuses(["predict", folder, "new.csv", "--out", out], "E_REFUSAL", cause, "")
    (folder / "replies.json").write_text("{}")
    refuses(["predict", folder, "new.csv", "--out", "o.csv"], "E_VERIFICATION", "replies.json has changed", "promote")


def test_it_asks_as_the_exam_did(tabled, monte, install):
    install(
        "monte_plugin_echo",
        """
import contextlib, json
from monte_core.api import Plugin, StackInfo, hookimpl

@hookimpl
def monte_serving_stacks():
    yield Plugin(name="echo", summary="Repeats the request", load=f"{__name__}:Stack")

class Stack:
    def describe(self, host):
        return StackInfo(cohort={})

    @contextlib.asynccontextmanager
    async def serve(self, model, host):
        async def chat(request):
            return {"choices": [{"message": {"content": json.dumps(request)}, "finish_reason": "length"}]}

        yield chat
""",
    )
    folder = tabled.promoted("--max-tokens", 7, "--sampling", "top_k=3", rows=("--system", "Say yes."))
    write_rows("new.jsonl", [{"prompt": "a"}, {"prompt": "b", "system": "Other."}])
    result = monte.ok("predict", folder, "new.jsonl", "--out", "out.jsonl", "--serving", "echo")
    sent = [json.loads(row["reply"]) for row in read_rows("out.jsonl")]
    sent += [
        json.loads(monte.json("ask", name, "a", "--serving", "echo")["replies"][1]["text"]) for name in ("x", folder)
    ]
    assert [one["messages"][0]["content"] for one in sent] == ["Say yes.", "Other.", "Say yes.", "Say yes."]
    assert {(one["max_tokens"], one["top_k"], one["temperature"]) for one in sent} == {(7, 3, 0)}
    assert "1 of the rows have another system prompt" in result.stderr
    assert "2 of the replies are cut off" in result.stderr


def test_a_failed_row_is_marked_and_alone_is_asked_again(tabled, monte, refuses, tmp_path):
    folder = tabled.promoted(others=REPLIES)
    Path("new.csv").write_text("prompt\na\nc\nb\n")
    args = ["predict", folder, "new.csv", "--out", "out.jsonl"]
    refuses(args, "E_SERVING", "1 of 3 rows have no reply", "run it again")
    assert [(row["reply"], bool(row["error"])) for row in read_rows("out.jsonl")][:2] == [("=1+1", False), (None, True)]
    (tmp_path / "mended").touch()
    assert monte.json(*args)["reused"] == 2
    assert [row["reply"] for row in read_rows("out.jsonl")] == ["=1+1", "FAIL", "two\nlines"]


def test_it_resumes_after_a_torn_write_and_only_for_the_same_questions(packed, monte, monkeypatch):
    packed.serving = ["--serving", "packed"]
    folder = packed.promoted(others={str(n): f"r{n}" for n in range(9)})
    args = ["predict", folder, "new.jsonl", "--out", "out.jsonl"]
    write_rows("new.jsonl", [{"id": f"t{n}", "prompt": str(n)} for n in range(8)])
    for dies_at in ("3", "6"):
        monkeypatch.setenv("DIES_AT", dies_at)
        monte.refusal(*args)
        assert not Path("out.jsonl").exists()
        with Path("out.jsonl.partial").open("a") as journal:
            journal.write('{"id": "')
    monkeypatch.delenv("DIES_AT")
    write_rows("new.jsonl", [{"id": f"t{n}", "prompt": str(n or 8)} for n in range(8)])
    assert monte.json(*args)["reused"] == 5
    assert [row["reply"] for row in read_rows("out.jsonl")] == [f"r{n or 8}" for n in range(8)]


def test_it_refuses_rows_that_are_still_sealed(tabled, refuses):
    folder = tabled.promoted()
    tabled.begin(["no"] * 40, name="y")
    Path("new.csv").write_text("prompt\nfresh\ntest 4\n")
    refuses(["predict", folder, "new.csv", "--out", "out.csv"], "E_REFUSAL", "1 of the prompts that y has", "leave")
    assert not list(Path().glob("out*"))
