"""`loop --patience` and `loop --keep`."""

import pytest

from monte_core.evidence.loops import since_best

# Dev is at 1.0 after the first chunk, and every later one ties with it.
LEVEL = ["--set", "gain=1", "--set", "noise=0"]


def held(status):
    return [one["step"] for one in status["checkpoints"] if one["path"]]


@pytest.mark.parametrize(
    ("scores", "since"), [([], 0), ([1, 2], 0), ([2, 1, 2], 2), ([1, 0, 3, 1], 1), ([0.3, 0.1 + 0.2], 1)]
)
def test_only_a_higher_score_is_a_new_best(scores, since):
    assert since_best(scores) == since


def test_it_stops_after_so_many_cycles_with_no_new_best_and_more_patience_goes_on(ready, monte):
    result = monte.ok(*ready.train_args("--cycles", 9, "--patience", 2, *LEVEL, command="loop"))
    assert "the loop stopped after cycle 3 of 9" in result.output
    assert [cycle["step"] for cycle in ready.status()["cycles"]] == [10, 20, 30]
    assert [cycle["step"] for cycle in ready.loop(9, "--patience", 3, *LEVEL)["cycles"]] == [10, 20, 30, 40]


def test_a_loop_that_keeps_improving_runs_to_its_end(ready):
    assert len(ready.loop(3, "--patience", 1, "--set", "gain=0.04", "--set", "noise=0")["cycles"]) == 3


def test_keep_spares_the_selected_checkpoint_the_tip_and_whatever_the_loop_did_not_train(ready, monte):
    by_hand = ready.train("--set", "gain=0.001", "--steps", 1)
    ready.train("--parent", by_hand, "--steps", 1)
    status = ready.loop(4, "--keep", 1, *LEVEL)
    assert (held(status), status["selected"]) == ([1, 2, 10, 40], status["checkpoints"][2]["name"])
    assert len(list(monte.root.rglob("optimizer.json"))) == 4
    assert ready.train("--parent", status["checkpoints"][-1]["name"]).endswith("/50")
    assert ready.eval("--claim")["results"][0]["delta"]["improved"]
    monte.ok("fsck")


def test_what_the_vault_holds_is_freed_here_and_not_lost(ready, monte):
    status = ready.loop(4, "--keep", 2, "--push", *LEVEL)
    assert (held(status), any(one["lost"] for one in status["checkpoints"])) == ([10, 20, 40], False)
    assert ready.train("--parent", status["checkpoints"][2]["name"]).endswith("/40")
