"""The next round: splitting a file that has grown, and what `init` knows of a promoted base model."""

import json
import shutil
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compat import release
from monte_core import api
from monte_core.catalog.seen import Seen
from monte_core.promotion.evidence_file import EVIDENCE, with_checksum
from monte_core.tables.split import OldRows, split_file
from monte_core.testing import Monte
from monte_core.workspace import Workspace
from support.lab import questions, read_rows, write_rows

HASHES = "monte-prompts.txt"
SMALL = ["--dev", 8, "--test", 12, "--grader", "exact", "--serving", "table", "--no-general", "--no-fair"]


def prompt(number):
    return f"what is in parcel {number}?"


def rows(numbers, spell=prompt):
    return [{"prompt": spell(number), "answer": f"item {number}"} for number in numbers]


@attrs.frozen
class Rounds:
    """One machine's rounds, on a file of numbered rows. Every round's model answers all the rows that it is given."""

    monte: Monte

    def args(self, name, size, *flags, model="base", spell=prompt):
        file = write_rows("all.jsonl", rows(range(size), spell))
        return ["quickstart", file, "--name", name, "--model", model, *SMALL, *flags]

    def start(self, name, size, *flags, **options):
        return self.monte.ok(*self.args(name, size, *flags, **options))

    def part(self, name, part):
        return {int(row["answer"].split()[1]) for row in read_rows(self.monte.root / f"splits/{name}/{part}.jsonl")}

    def claim(self, name, size, *sources):
        self.monte.ok("eval", name, "--yes")
        table = write_table(Path("table.json"), size)
        named = [word for source in (f"{name}-train", *sources) for word in ("--source", source)]
        chunk = ["--recipe", "sft", *named, "--steps", 1, "--trainer", "table", "--set", f"table={table.resolve()}"]
        checkpoint = self.monte.json("train", name, *chunk, "--from-base", "--yes")["checkpoint"]
        self.monte.ok("eval", name, "--checkpoint", checkpoint, "--yes")
        self.monte.ok("eval", name, "--claim", "--yes")

    def promote(self, name):
        return self.monte.ok("promote", name, "--confirm", name, "--dest", f"{name}-model")

    def finish(self, name, size, *sources):
        self.claim(name, size, *sources)
        return self.promote(name)

    def init_args(self, model, sealed, *flags, visible=range(900, 904)):
        """An experiment by hand, whose exams hold the rows with these numbers."""
        for name, numbers in (("own-dev", visible), ("own-test", sealed)):
            self.monte.ok("env", "add", "--eval", write_rows("own.jsonl", rows(numbers)), "--as", name)
        exams = ["--dev", "own-dev", "--test", "own-test"]
        return ["experiment", "init", "own", "--model", model, *exams, "--serving", "table", *flags]


def write_table(path, size):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({row["prompt"]: row["answer"] for row in rows(range(size))}))
    return path


@pytest.fixture
def rounds(tabled, monte):
    """The round `x` has been started on 40 rows."""
    write_table(Path("base/replies.json"), 0)
    (started := Rounds(monte)).start("x", 40)
    return started


@pytest.fixture
def stranger(tmp_path):
    """A machine with another Vault."""
    return Rounds(Monte(tmp_path / "stranger"))


def rewrite(folder, change):
    evidence = json.loads(Path(folder, EVIDENCE).read_text())
    del evidence["checksum"]
    change(evidence)
    Path(folder, EVIDENCE).write_text(json.dumps(with_checksum(evidence)))


def test_three_rounds_never_seal_a_seen_row(rounds, monte, stranger):
    rounds.finish("x", 40)
    printed = rounds.start("y", 60, "--after", "x", model="x-model")
    assert "# split after x: 20 of the 60 rows are new" in printed.stdout
    assert "earlier round" not in printed.stderr
    rounds.finish("y", 60)
    rounds.start("z", 80, "--after", "y", model="y-model")
    rounds.finish("z", 80)
    trained = set()
    for name, before, size in (("x", 0, 40), ("y", 40, 60), ("z", 60, 80)):
        train, dev, test = (rounds.part(name, part) for part in ("train", "dev", "test"))
        assert (len(dev), len(test), train | dev | test) == (8, 12, set(range(size)))
        assert min(test) >= before
        assert not dev & trained
        trained |= train
        assert monte.json("verify", f"{name}-model")["verified"]
    assert "earlier rounds" not in Path("z-model/README.md").read_text()
    assert "parcel" not in Path("z-model", HASHES).read_text()
    monte.ok("fsck")

    # The last folder alone knows all three rounds.
    stranger.start("w", 92, "--after", "z", model="z-model")
    assert stranger.part("w", "test") == set(range(80, 92))
    assert not stranger.part("w", "dev") & trained


def test_init_refuses_to_seal_what_any_round_of_the_base_was_trained_on(rounds, monte, stranger):
    monte.ok("dataset", "add", "--from-file", write_rows("more.jsonl", rows(range(500, 505))), "--as", "more")
    rounds.finish("x", 40, "more")
    # Round two has none of round one's rows, and does not name it.
    file = write_rows("other.jsonl", rows(range(40, 80)))
    monte.ok("quickstart", file, "--name", "y", "--model", "x-model", *SMALL)
    rounds.finish("y", 80)
    learnt = [min(rounds.part("x", "train")), 500, min(rounds.part("y", "train"))]
    error = stranger.monte.refusal(*stranger.init_args("y-model", [*learnt, 700]))
    assert error["code"] == "E_REFUSAL"
    assert "was trained on 3 of the 4 prompts of own-test@1" in error["cause"]
    assert "parcel" not in json.dumps(error)

    examined = stranger.init_args("y-model", [min(rounds.part("x", "dev")), 700], visible=[500, 900])
    assert "y or a round before it has seen 1 of the 2" in stranger.monte.refusal(*examined, "--after", "y")["cause"]
    warned = stranger.monte.ok(*examined).stderr
    assert "earlier rounds have seen 1 of the 2 prompts of own-test@2" in warned
    assert "trained on 1 of the 2 prompts of own-dev@2, so scores there may be memory" in warned


def test_refusals_give_the_count_and_leave_nothing_behind(rounds, monte, refuses):
    rounds.finish("x", 40)
    before = monte.json("env", "list")
    after = ["--after", "x"]
    few = "5 of the 45 rows of all.jsonl are new, too few for a sealed exam of 12"
    refuses(rounds.args("y", 45, *after, model="x-model"), "E_REFUSAL", few, "--test 5 or less")
    refuses(rounds.args("y", 52, *after, "--dev", 21), "E_REFUSAL", "20 of the 52 rows", "--dev 20 or less")
    refuses(rounds.args("y", 45, "--test", 30, model="x-model"), "E_REFUSAL", "was trained on", "--after")
    refuses(rounds.args("y", 60, "--after", "xx"), "E_NOT_FOUND", "no experiment is named 'xx'", "x")
    assert monte.json("env", "list") == before


@pytest.mark.parametrize(
    "spell", [lambda n: f"  {prompt(n).upper().replace(' ', '   ')}\n", lambda n: f'Say: "{prompt(n)}"\nBe brief.']
)
def test_a_prompt_is_known_in_another_case_spacing_or_wrapping(rounds, spell):
    rounds.start("y", 52, "--after", "x", spell=spell)
    assert rounds.part("y", "test") == set(range(40, 52))
    assert rounds.part("y", "dev") == rounds.part("x", "dev")
    assert rounds.part("y", "train") == rounds.part("x", "train")


def test_a_file_whose_old_rows_cannot_be_found_is_warned_of(rounds):
    warned = rounds.start("y", 60, "--after", "x", spell="parcel {} holds what?".format).stderr
    assert "only 0 rows of all.jsonl are known from earlier rounds" in warned


def test_an_unspent_sealed_exam_stays_blind_through_later_rounds(rounds, monte):
    sealed = rounds.part("x", "test")
    for name, size, after in (("y", 60, "x"), ("z", 80, "y")):
        printed = rounds.start(name, size, "--after", after)
        assert "leaves out 12 of the prompts that x has sealed in x-test@1" in printed.stderr
        assert not [number for number in sealed if prompt(number) in printed.output]
        assert set.union(*(rounds.part(name, part) for part in ("train", "dev", "test"))) == set(range(size)) - sealed
        sealed |= rounds.part(name, "test")
    assert monte.json("status", "x")["visible_uses"] == 0

    assert "now counts a visible use" in rounds.start("w", 60, "--after", "x", "--reveal-sealed").stderr
    assert rounds.part("x", "test") <= rounds.part("w", "train")
    assert monte.json("status", "x")["visible_uses"] == 1


def test_a_conversation_that_opens_with_an_unspent_sealed_prompt_is_left_out(rounds, monte):
    [opening] = rows([min(rounds.part("x", "test"))])
    turns = zip(["user", "assistant"] * 2, [*opening.values(), "and the next?", "item 999"], strict=True)
    chat = {"messages": [{"role": role, "content": text} for role, text in turns]}
    file = write_rows("chats.jsonl", [*rows(range(40, 70)), chat])
    monte.ok("quickstart", file, "--name", "y", "--model", "base", "--after", "x", *SMALL)
    assert not [path for path in monte.root.glob("splits/y/*.jsonl") if opening["prompt"] in path.read_text()]


def test_a_null_round_counts_on_a_machine_that_has_only_the_vault(rounds, monte, tmp_path):
    rounds.finish("x", 40)
    rounds.start("y", 60, "--after", "x", model="x-model")
    rounds.claim("y", 41)
    assert monte.json("status", "y")["claim"]["verdict"] != "improved"
    monte.ok("experiment", "delete", "x", "--yes")

    other = Rounds(Monte(tmp_path / "other", {"MONTE_VAULT": str(monte.root / "vault")}))
    other.start("z", 72, "--after", "y")
    assert other.part("z", "test") == set(range(60, 72))
    assert not other.part("z", "dev") & (rounds.part("x", "train") | rounds.part("y", "train"))
    # z starts from the first base again, so its model has learnt z's rows and no others.
    other.finish("z", 72)
    assert Path("z-model", HASHES).read_text().count("learnt") == len(other.part("z", "train"))
    other.monte.ok("fsck")

    (monte.root / "experiments/y/earlier" / HASHES).write_text("monte prompts 1\n")
    assert monte.refusal(*rounds.args("w", 72, "--after", "y"))["code"] == "E_CORRUPT_STATE"
    assert HASHES in monte("fsck").output


@pytest.mark.parametrize("named", [[], ["--trained-on", "x-train"]])
def test_an_imported_model_carries_what_it_was_said_to_be_trained_on(rounds, monte, stranger, named):
    monte.ok("eval", "x", "--yes")
    imported = monte.json("import", "x", write_table(Path("theirs/replies.json"), 40).parent, *named, "--yes")
    monte.ok("eval", "x", "--checkpoint", imported["checkpoint"], "--yes")
    monte.ok("eval", "x", "--claim", "--yes")
    unknown = "x imported a model without --trained-on"
    assert (unknown in rounds.promote("x").stderr) == (not named)
    result = stranger.monte(*stranger.init_args("x-model", rounds.part("x", "train")))
    assert result.exit == (3 if named else 0)
    assert ("was trained on 20 of the 20" if named else unknown) in result.stderr

    rounds.start("y", 52, "--after", "x", model="x-model")
    assert rounds.part("y", "test") == set(range(40, 52))
    rounds.finish("y", 52)
    assert ("earlier rounds could be checked" in Path("y-model/README.md").read_text()) == (not named)


def test_a_deleted_source_is_warned_of(rounds, monte):
    rounds.claim("x", 40)
    monte.ok("dataset", "delete", "x-train", "--yes")
    assert "a source of x has been deleted" in rounds.promote("x").stderr
    assert "a source of x has been deleted" in rounds.start("y", 60, "--after", "x", model="x-model").stderr


def test_a_converted_folder_carries_the_hashes(packed, rounds, monte, stranger):
    rounds.finish("x", 40)
    monte.ok("convert", "x-model", "--quant", "q0", "--dest", "small")
    error = stranger.monte.refusal(*stranger.init_args("small", rounds.part("x", "train")))
    assert "was trained on 20 of the 20" in error["cause"]


def test_damaged_hashes_are_refused(rounds, refuses):
    rounds.finish("x", 40)
    init, file = rounds.init_args("x-model", [700, 701]), Path("x-model", HASHES)
    file.write_text("monte prompts 1\n")
    refuses("verify x-model", "E_VERIFICATION", HASHES, "promote it again")
    refuses(init, "E_VERIFICATION", "has changed since the model was promoted", "promote it again")
    file.unlink()
    refuses(init, "E_VERIFICATION", "has been removed", "promote it again")
    rewrite("x-model", lambda evidence: evidence["prompts"].update(files={}))
    refuses("verify x-model", "E_VERIFICATION", "the prompt hashes are not as stated", "promote it again")
    refuses(init, "E_VERIFICATION", "is not evidence", "promote it again")
    Path("x-model", EVIDENCE).unlink()
    for content, cause in (
        (b"\xff" * 1000, "is not a list of prompt hashes"),
        (b"monte prompts 2\n", "a newer monte"),
        (b"monte prompts 1\nunknown \x1b[2J gone\n", "is damaged at line 2"),
    ):
        file.write_bytes(content)
        refuses(init, "E_VERIFICATION", cause, "")


def test_a_folder_of_an_earlier_release_is_warned_of_or_checked_by_its_records(monte, tmp_path):
    stored = release.HERE / "release-2"
    shutil.copytree(stored / "root/vault", tmp_path / "vault")
    teammate = Monte(tmp_path / "teammate", {"MONTE_VAULT": str(tmp_path / "vault")})
    for machine in (monte, teammate):
        for name, kind in (("new-dev", "new"), ("fresh", "fresh"), ("learnt", "train")):
            machine.ok("env", "add", "--eval", write_rows("rows.jsonl", questions(kind, 4)), "--as", name)
    init = ["experiment", "init", "y", "--model", stored / "promoted", "--serving", "mock", "--dev", "new-dev"]
    assert "the base model of y was promoted without prompt hashes" in monte.ok(*init, "--test", "learnt").stderr
    assert "was trained on 4 of the 4" in teammate.refusal(*init, "--test", "learnt")["cause"]
    assert "its experiment's records stand in" in teammate.ok(*init, "--test", "fresh").stderr


def test_a_round_that_an_earlier_release_started_passes_on_its_base(rounds, monte, stranger, monkeypatch):
    rounds.finish("x", 40)
    with monkeypatch.context() as older:
        older.setattr("monte_core.catalog.measurement.seen_before", lambda *_: Seen())
        monte.ok(
            "quickstart", write_rows("new.jsonl", rows(range(40, 80))), "--name", "y", "--model", "x-model", *SMALL
        )
    rounds.finish("y", 80)
    assert "earlier rounds could be checked" in Path("y-model/README.md").read_text()
    error = stranger.monte.refusal(*stranger.init_args("y-model", rounds.part("x", "train")))
    assert "was trained on 20 of the 20" in error["cause"]


def test_python_takes_after_and_gives_the_init_that_it_stands_for(rounds, monte):
    file, table = write_rows("all.jsonl", rows(range(52))), api.Choice(name="table")
    small = {"dev": 8, "test": 12, "serving": table, "fair": False, "general": False}
    started = Workspace(monte.root).quickstart(file, name="y", model="base", after="x", **small)
    assert rounds.part("y", "test") == set(range(40, 52))
    assert "--after x" in started["steps"][-1]["command"]


@settings(max_examples=80)
@given(
    st.lists(
        st.tuples(st.integers(0, 60), st.sampled_from("ab" + " " * 12), st.integers(-4, 3)), min_size=1, max_size=30
    ),
    st.integers(1, 4),
    st.integers(0, 9),
)
def test_the_split_keeps_old_rows_and_their_groups_out_or_counts_them(tmp_path_factory, specs, size, seed):
    folder = tmp_path_factory.mktemp("split")
    table = [
        {"id": f"r{at}", "prompt": f"q {number}", "cluster": cluster, "answer": "xy"[number % 2]}
        for at, (number, cluster, _) in enumerate(specs)
    ]
    old = OldRows(*({at for at, (*_, age) in enumerate(specs) if age >= least} for least in (1, 2, 3)))

    def with_groups(found):
        links = {link for at in found for link in specs[at][:2]} - {" "}
        joined = {at for at, spec in enumerate(specs) if links & set(spec[:2])}
        return joined if joined == found else with_groups(joined)

    seen, trained, withheld = map(with_groups, old)
    path, new = write_rows(folder / "all.jsonl", table), len(specs) - len(seen)
    try:
        parts = split_file(path, folder, dev=1, test=size, stratify="answer", seed=seed, rows=api.Rows(), old=old)
    except api.Refusal as refusal:
        cause = refusal.cause
    else:
        cause = ""
        train, dev, test = ({int(row["id"][1:]) for row in read_rows(part["path"])} for part in parts.values())
        assert (test & seen, dev & trained) == (set(), set())
        assert len(test) >= size
        assert sorted([*train, *dev, *test, *withheld]) == list(range(len(specs)))
    assert cause.startswith(f"{new} of the {len(specs)} rows of {path} are new") == (new < size)


def test_a_promoted_folder_is_not_imported_where_it_was_trained_on_an_exam(rounds, monte):
    rounds.claim("x", 40)
    rounds.promote("x")
    monte.ok("env", "add", "--eval", write_rows("old.jsonl", rows(rounds.part("x", "train"))), "--as", "old")
    exams = ["--dev", "x-dev", "--test", "old", "--serving", "table"]
    monte.ok("experiment", "init", "z", "--model", write_table(Path("other/replies.json"), 0).parent, *exams)
    assert "was trained on 20 of the 20 prompts of old@1" in monte.refusal("import", "z", "x-model", "--yes")["cause"]
