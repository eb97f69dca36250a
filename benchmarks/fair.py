"""Build the fair rivals from 1,000,000 rows, with 77 labels, 1,000 labels and free text.

Targets: under a minute and 2 GB. The peer is scikit-learn's usual pipeline on 20,000 of the rows with 77 labels.
"""

import csv
import itertools
import json
import random
import sys
import tempfile
from pathlib import Path

from measuring import MONTE, measure, verdict, write_tasks

WORDS = ["".join(random.Random(n).choices("abcdefghijklmnopqrstuvwxyz", k=3 + n % 6)) for n in range(30_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
PEER = """
import csv, itertools, sys
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
rows = list(itertools.islice(csv.DictReader(open(sys.argv[1])), 20_000))
values = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform(row["prompt"] for row in rows)
LogisticRegression(C=10).fit(values, [row["answer"] for row in rows])
"""


def write_rows(path: Path, labels: int | None) -> None:
    chance = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["prompt", "answer"])
        for number in range(1_000_000):
            answer = chance.randrange(labels) if labels else number
            words = [*chance.choices(WORDS, cum_weights=ZIPF, k=20), WORDS[-1 - answer % 1000]]
            writer.writerow([" ".join(words), f"answer {answer}"])


def main(folder: Path) -> None:
    def monte(*args: object):
        return measure(MONTE, *args, "--json", MONTE_LOCAL=folder / "root")

    for name in ("dev", "test"):
        monte("env", "add", "--eval", write_tasks(folder / f"{name}.jsonl", 400), "--as", name)
    peer = None
    for labels in (77, 1000, None):
        write_rows(rows := folder / "rows.csv", labels)
        peer = peer or measure(sys.executable, "-c", PEER, rows)
        monte("dataset", "add", "--from-file", rows, "--as", "rows")
        exams = ["--dev", "dev", "--test", "test", "--serving", "mock"]
        cost = monte("experiment", "init", f"x{labels or ''}", "--model", "none", *exams, "--fair", "rows")
        rivals = json.loads(cost.output)["rivals"]
        met = cost.seconds < 60 and cost.megabytes < 2000
        print(
            f"{labels or 'no'} labels: {len(rivals)} rivals from {rivals[0]['fit']['rows']:,} rows "
            f"in {cost.seconds:.0f} s and {cost.megabytes:.0f} MB ({verdict(met)}); "
            f"the peer, {peer.seconds:.0f} s and {peer.megabytes:.0f} MB; ratio {cost.seconds / peer.seconds:.2f}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
