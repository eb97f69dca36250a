"""Splitting one file into exams and training rows."""

from collections import Counter
from pathlib import Path

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from monte_core.api import Refusal, Rows
from monte_core.tables.split import split_file
from support.lab import read_rows
from support.sheets import save


def split(monte, out, *flags):
    parts = monte.json("dataset", "split", "all.csv", "--dev", 10, "--test", 20, "--out", out, *flags)
    return {name: read_rows(part["path"]) for name, part in parts.items()}


def test_split_is_stratified_repeatable_and_never_overwrites(monte, tmp_path):
    save(tmp_path / "all.csv", [{"Text": f"q {n}", "Queue": "007" if n % 5 else "NA"} for n in range(100)])
    flags = ["--prompt-column", "text", "--answer-column", "queue", "--stratify", "Queue", "--system", "Route it."]
    parts = split(monte, "a/b", *flags)
    shares = {name: Counter(row["answer"] for row in rows) for name, rows in parts.items()}
    assert shares == {"train": {"007": 56, "NA": 14}, "dev": {"007": 8, "NA": 2}, "test": {"007": 16, "NA": 4}}
    assert split(monte, "a/b", *flags) == parts != split(monte, "c", *flags, "--seed", 1)

    again = ["dataset", "split", "all.csv", "--dev", 10, "--out", "a/b", *flags]
    assert "holds other rows" in monte.refusal(*again, "--test", 21)["cause"]
    assert "too few" in monte.refusal(*again, "--test", 90)["cause"]
    assert {path.stem: read_rows(path) for path in (tmp_path / "a/b").iterdir()} == parts
    added = monte.json("env", "add", "--eval", "a/b/dev.jsonl", "--as", "dev")
    assert read_rows(Path(added["path"], "tasks.jsonl"))[0]["messages"][0] == {"role": "system", "content": "Route it."}


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.booleans(), st.sampled_from("xyz" + " " * 9)), min_size=8, max_size=30)
)
def test_no_prompt_opening_or_cluster_crosses_splits(tmp_path_factory, specs):
    def row(index, number, continued, cluster):
        turns = [("user", f"{'Qq'[index % 2]}  {number}"), *[("assistant", "a"), ("user", "more")] * continued]
        messages = [{"role": role, "content": content} for role, content in turns]
        return {"messages": messages, "cluster": cluster, "number": number}

    folder = tmp_path_factory.mktemp("split")
    path = save(folder / "all.jsonl", [row(index, *spec) for index, spec in enumerate(specs)])
    try:
        parts = split_file(path, folder, dev=2, test=2, stratify=None, seed=0, rows=Rows())
    except Refusal as refusal:
        assume("too few" not in refusal.cause)
        raise
    placed = [(name, row) for name, part in parts.items() for row in read_rows(part["path"])]
    assert len({row["id"] for _, row in placed}) == len(specs)
    assert min(parts["dev"]["rows"], parts["test"]["rows"]) >= 2
    for link in ("number", "cluster"):
        homes = {(row[link], name) for name, row in placed if link in row}
        assert len(homes) == len(dict(homes))
