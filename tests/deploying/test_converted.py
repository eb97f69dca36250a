"""A serving stack's own file, from the cache through the claim to a promoted folder, and `convert`."""

import contextlib
import json
import shutil
from pathlib import Path

import psutil
import pytest

from monte_core.evidence.records import hash_json
from monte_core.ledger.hashing import hash_file
from monte_core.testing import Monte
from support.lab import wait_for
from support.tools import CHECKOUT

SYSTEM = ("--system", "Say yes.")


@pytest.fixture
def on_packed(packed):
    packed.serving = ["--serving", "packed", "--serving-set", "quant=q2"]
    return packed


def conversions():
    return Path("conversions.txt").read_text().split()


def evidence_of(folder):
    return json.loads((Path(folder) / "monte-evidence.json").read_text())


def rewrite(folder, change):
    """Edit the evidence as a careful forger would, with a new checksum."""
    evidence = evidence_of(folder)
    del evidence["checksum"]
    change(evidence)
    (Path(folder) / "monte-evidence.json").write_text(json.dumps({**evidence, "checksum": hash_json(evidence)}))


def until_the_claim(lab):
    lab.add([{"answer": "yes"}] * 40).begin(["no"] * 40)
    return lab.cycle(["yes"] * 40)


def test_each_model_is_converted_once_and_that_file_is_scored(on_packed, monte):
    dev = until_the_claim(on_packed)
    assert dev["results"][0]["score"] == 38 / 40
    monte.ok("eval", "x", "--yes")
    on_packed.begin(["no"] * 40, name="same-base")
    on_packed.claim()
    assert conversions() == ["model-q2.pack"] * 2
    error = monte.refusal("eval", "same-base", "--serving-set", "quant=q3", "--yes")
    assert (error["code"], "quant: q2 -> q3" in error["cause"]) == ("E_NOT_COMPARABLE", True)


def test_a_cached_file_that_has_changed_is_made_again(on_packed, monte):
    dev = until_the_claim(on_packed)
    for file in monte.root.glob("converted/*/*/model-q2.pack"):
        file.write_text("{}")
    assert monte.json("eval", "x", "--yes")["results"][0]["score"] == dev["results"][0]["score"]
    assert len(conversions()) == 3


@pytest.mark.parametrize("command", [("eval", "x", "--yes"), ("ask", "x", "hi")], ids=lambda words: words[0])
def test_an_interrupt_ends_a_conversion_at_once_with_one_line(on_packed, monte, command):
    monte.ok(*on_packed.add([{"answer": "yes"}] * 5).init_args(["no"] * 5))
    with Monte(monte.root, {"CONVERSION_HANGS": "1"}).start(*command) as process:
        [converter] = wait_for(psutil.Process(process.pid).children)
        process.terminate()
        errors = process.communicate(timeout=120)[1]
    assert errors.splitlines()[-2:] == ["making model-q2.pack", "aborted: interrupted (run it again to go on)"]
    # One that is ended as it starts is left for init to reap.
    with contextlib.suppress(psutil.NoSuchProcess):
        assert converter.status() == psutil.STATUS_ZOMBIE
    assert not list(monte.root.rglob("*.pack"))


def test_promotion_ships_the_very_file_that_the_claim_scored(on_packed, monte, refuses):
    folder = on_packed.promoted(rows=SYSTEM)
    [ticket] = evidence_of(folder)["tickets"]
    assert hash_file(folder / "model-q2.pack").hash == ticket["converted"]["model-q2.pack"]["hash"]
    asking = {
        "system": "Say yes.",
        "joins_system": False,
        "sampling": {"max_tokens": 512, "temperature": 0, "top_p": 1},
    }
    assert json.loads((folder / "Runfile").read_text()) == ["model-q2.pack", asking]
    assert monte.json("verify", folder)["converted"] == {
        "file": "model-q2.pack",
        "files": ["Runfile", "model-q2.pack"],
        "claim_made_on": "model-q2.pack",
        "comparison": None,
    }
    card = (folder / "README.md").read_text()
    assert "The unquantised weights were not scored" in card
    assert "Run the Runfile." in card
    for name in ("model-q2.pack", "Runfile"):
        copy = Path(shutil.copytree(folder, f"changed-{name}"))
        (copy / name).write_bytes(b" " + (copy / name).read_bytes()[1:])
        refuses(["verify", copy], "E_VERIFICATION", f"{name} has changed", "promote it again")


def test_evidence_cannot_pass_another_file_off_as_the_claimed_one(on_packed, refuses):
    folder = on_packed.promoted()
    (folder / "model-q2.pack").write_text("{}")
    file = hash_file(folder / "model-q2.pack")
    rewrite(folder, lambda one: one["converted"]["files"].update({"model-q2.pack": {"hash": file.hash, "size": 2}}))
    refuses(["verify", folder], "E_VERIFICATION", "not the one that the claim scored", "promote it again")
    rewrite(folder, lambda one: one.pop("converted"))
    refuses(["verify", folder], "E_VERIFICATION", "not the one that the claim scored", "promote it again")


def test_another_machine_promotes_the_same_bytes_without_converting(on_packed, monte, tmp_path):
    folder = on_packed.promoted()
    monte.ok("push", "x")
    other = Monte(tmp_path / "other", {"MONTE_VAULT": str(monte.root / "vault")})
    other.ok("promote", "x", "--confirm", "x", "--dest", "again")
    assert Path("again/model-q2.pack").read_bytes() == (folder / "model-q2.pack").read_bytes()
    assert len(conversions()) == 2
    monte.ok("fsck")


def test_a_resumed_claim_goes_on_with_the_file_that_it_began_on(on_packed, monte, monkeypatch):
    until_the_claim(on_packed)
    monkeypatch.setenv("DIES_AT", "test 20")
    monte.refusal("eval", "x", "--claim", "--yes")
    monkeypatch.delenv("DIES_AT")
    shutil.rmtree(monte.root / "converted")
    on_packed.claim()
    assert len(conversions()) == 2
    assert on_packed.promote().exit == 0


def test_prune_and_delete_free_the_cache_but_never_the_only_claimed_file(on_packed, monte, tmp_path):
    folder = on_packed.promoted()
    moved = Monte(monte.root, {"MONTE_VAULT": str(tmp_path / "new-vault")})
    moved.ok("prune", "x", "--yes")
    [kept] = monte.root.glob("converted/*/*/*.pack")
    assert kept.read_bytes() == (folder / "model-q2.pack").read_bytes()
    moved.ok("push", "x")
    moved.ok("prune", "x", "--yes")
    assert not list(monte.root.glob("converted/*"))
    moved.ok("promote", "x", "--confirm", "x", "--dest", "again")
    assert Path("again/model-q2.pack").read_bytes() == (folder / "model-q2.pack").read_bytes()
    moved.ok("experiment", "delete", "x", "--yes")
    assert not list(monte.root.glob("converted/*"))


def test_convert_scores_both_forms_and_says_which_was_claimed(packed, monte, refuses):
    folder = packed.promoted(rows=SYSTEM)
    result = monte.ok("convert", folder, "--quant", "q8", "--dest", "small")
    assert "0.800 against 1.000: -0.200 [-0.348, -0.095]  worse" in result.stdout
    assert "of 40 answers, 8 flipped (won 0, lost 8)" in result.stdout
    assert "the claim overstates it" in result.stderr
    verified = monte.json("verify", "small")
    assert verified["converted"]["claim_made_on"] == "the unquantised weights"
    assert verified["delta"] == monte.json("verify", folder)["delta"]
    assert "The sealed claim was made on the unquantised weights" in Path("small/README.md").read_text()
    assert json.loads(Path("small/Runfile").read_text())[1]["system"] == "Say yes."
    assert [reply["text"] for reply in monte.json("ask", "small", "dev 0")["replies"]] == ["no idea", "no idea"]
    assert "dev 0" not in Path("small/monte-evidence.json").read_text()

    # A converted folder can be converted again, and loses the first file.
    assert monte.json("convert", "small", "--quant", "q1", "--dest", "mid")["converted"]["comparison"]["flipped"] == 1
    assert [path.name for path in Path("mid").glob("*.pack")] == ["model-q1.pack"]
    rewrite("mid", lambda one: one["converted"]["comparison"]["scores"].update(target=1.0))
    refuses("verify mid", "E_VERIFICATION", "the statistics of dev@1 do not follow", "promote it again")
    rewrite("small", lambda one: one["converted"].update(claim_made_on="model-q8.pack"))
    refuses("verify small", "E_VERIFICATION", "the claim was not made on what is stated", "promote it again")


def test_options_that_were_added_to_the_evidence_run_no_program(packed, monte, monkeypatch):
    monte.ok("convert", packed.promoted(), "--quant", "q1", "--dest", "small")
    rewrite(
        "small", lambda one: one["converted"].update(serving={"name": "command", "options": {"command": "touch ran"}})
    )
    monkeypatch.setenv("MONTE_SERVING", "table")
    assert monte.json("ask", "small", "dev 0")["replies"][1]["text"] == "yes"
    assert not Path("ran").exists()


def test_convert_of_a_quantised_claim_compares_with_the_claimed_file(on_packed, monte, refuses):
    folder = on_packed.promoted()
    converted = monte.json("convert", folder, "--quant", "q5", "--dest", "small")["converted"]
    assert (converted["claim_made_on"], converted["comparison"]["flipped"]) == ("model-q2.pack", 3)
    refuses(["convert", folder, "--quant", "q2", "--dest", "d"], "E_REFUSAL", "the claim scored model-q2", "--quant")
    flags = ["--quant", "q5", "--dest", "d", "--serving", "table"]
    refuses(["convert", folder, *flags], "E_REFUSAL", "the claim was made on model-q2.pack", "drop --serving")


def test_convert_refuses_before_it_works(packed, monte, refuses, tmp_path):
    folder = packed.promoted()
    refuses(["convert", folder, "--quant", "q1", "--dest", folder / "in"], "E_REFUSAL", "outside", "name one")
    refuses(["convert", folder, "--quant", "q1", "--dest", "base"], "E_REFUSAL", "is not empty", "--dest")
    refuses(["convert", "base", "--quant", "q1", "--dest", "d"], "E_REFUSAL", "has no monte-evidence", "promote")
    refuses(["convert", folder, "--quant", "q1", "--dest", "d", "--serving", "mock"], "E_REFUSAL", "simulation", "")
    error = Monte(tmp_path / "other").refusal("convert", folder, "--quant", "q1", "--dest", "d", "--serving", "table")
    assert (error["code"], error["cause"]) == ("E_NOT_FOUND", "the visible exam dev@1 is not here")
    assert not Path("conversions.txt").exists()
    assert not Path("d").exists()


@pytest.mark.parametrize("release", ["release-1", "release-2"])
def test_an_older_releases_folder_gets_todays_card(release, monte, tmp_path):
    from monte_core.api import Console
    from monte_core.context import Context
    from monte_core.deploying.promoted import Promoted
    from monte_core.hosting.host import temporary_host
    from monte_core.promotion.assembling import Assembly
    from monte_core.promotion.evidence_file import concluded

    old = Promoted.open(CHECKOUT / "tests/compat" / release / "promoted")
    evidence = concluded({key: value for key, value in old.evidence.items() if key not in ("checksum", "card")})
    with temporary_host(Context(monte.root, Console())) as host:
        report = Assembly(evidence, old.model_files, old.system, host).write(tmp_path / "new")
    assert report["delta"] == monte.json("verify", old.folder)["delta"]
