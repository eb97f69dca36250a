"""Writes the three CSV files beside this script: python cut.py FOLDER, where FOLDER is Banking77's banking_data/."""

import csv
import random
import re
import sys
from collections import Counter
from pathlib import Path

QUEUES = {
    "card_arrival": "delivery",
    "change_pin": "pin",
    "request_refund": "refund",
    "exchange_rate": "exchange",
    "terminate_account": "close",
    "cancel_transfer": "cancel",
    "verify_my_identity": "identity",
    "transaction_charged_twice": "duplicate",
}
EXAM_TICKETS_A_QUEUE = 8
SEED = 0

Ticket = tuple[str, str]


def read(path: Path, seen: set[str]) -> list[Ticket]:
    """The tickets of the eight queues, without any whose text is in `seen`."""
    tickets = []
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            text = " ".join(row["text"].casefold().split())
            if row["category"] in QUEUES and text not in seen:
                seen.add(text)
                tickets.append((row["text"].strip(), QUEUES[row["category"]]))
    random.Random(SEED).shuffle(tickets)
    return tickets


def exam(tickets: list[Ticket]) -> list[Ticket]:
    queues = ([ticket for ticket in tickets if ticket[1] == queue] for queue in QUEUES.values())
    return [ticket for queue in queues for ticket in queue[:EXAM_TICKETS_A_QUEUE]]


def words(ticket: Ticket) -> Counter[str]:
    return Counter(re.findall(r"\w+", ticket[0].casefold()))


def alike(one: Counter[str], other: Counter[str]) -> bool:
    return (one - other).total() <= 1 and (other - one).total() <= 1


def main(source: Path) -> None:
    seen: set[str] = set()
    test = exam(read(source / "test.csv", seen))
    rest = read(source / "train.csv", seen)
    dev = exam(rest)
    held_out = list(map(words, dev + test))
    train = [ticket for ticket in rest if not any(alike(words(ticket), other) for other in held_out)]
    for name, tickets in {"train": train, "dev": dev, "test": test}.items():
        with Path(__file__).with_name(f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([("prompt", "answer"), *tickets])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
