"""Random daily life on one Vault: teammates, copies, wrong clocks, outages, interruptions and deletions.

Every eval is a fresh draw, so a second claim or a displaced first eval shows as another number.
"""

import contextlib
import itertools
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from monte_core.context import Context
from monte_core.evaluation.run import Evaluation
from monte_core.registry.plugins import Registry
from monte_core.testing import Monte
from monte_plugin_basics import mock as simulated
from support.clocks import clock_behind
from support.lab import Lab

anyone = st.integers(0, 5)
skews = st.sampled_from([0, 0, 86400, -86400])
seen = Counter()


class Roots(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.env = {"MONTE_VAULT": str(self.folder / "vault")}
        self.roots = [Monte(self.folder / name, self.env) for name in ("ann", "bob")]
        self.lab = Lab(self.roots[0], self.folder, tasks=20).init()
        self.auditor = Monte(self.folder / "auditor", self.env)
        self.counted, self.chunks, self.claims, self.draws = {}, [], [], itertools.count()

    def teardown(self):
        shutil.rmtree(self.folder)

    def root(self, who):
        return self.roots[who % len(self.roots)]

    def launch(self, root, *args, skew=0):
        luck, uniform = next(self.draws), simulated._uniform
        with clock_behind(skew), mock.patch.object(simulated, "_uniform", lambda *parts: uniform(luck, *parts)):
            result = root(*args, "--yes", "--json")
        assert result.exit in (0, 1, 3, 9), result.output
        return json.loads(result.stdout) if result.exit == 0 else None

    @contextlib.contextmanager
    def in_the_middle(self, cls, method, act):
        """Have something else happen once, while a run is going."""
        real, left = getattr(cls, method), [act]

        def interrupted(*args):
            result = real(*args)
            while left:
                left.pop()()
            return result

        with mock.patch.object(cls, method, interrupted):
            yield

    @initialize()
    def begin(self):
        self.launch(self.roots[0], "eval", "x")
        self.train(0, 0)
        self.roots[1].ok("pull", "x")
        self.roots[1].ok("env", "install", "--all")
        self.score(0, 0, 0, offline=False)

    @rule(who=anyone)
    def copy(self, who):
        name = self.folder / f"copy-{len(self.roots)}"
        self.roots.append(Monte(shutil.copytree(self.root(who).root, name), self.env))

    @rule(who=anyone)
    def sync(self, who):
        self.root(who).ok("sync")

    @rule(who=anyone, skew=skews)
    def train(self, who, skew):
        if run := self.launch(self.root(who), *self.lab.train_args("--push"), skew=skew):
            self.chunks.append(run["checkpoint"])

    @rule(who=anyone, which=anyone, skew=skews, offline=st.booleans())
    def score(self, who, which, skew, offline):
        root = self.root(who)
        checkpoint = self.chunks[which % len(self.chunks)]
        if offline:
            if not (root.root / "experiments/x/runs" / checkpoint[:26] / "checkpoints").exists():
                return
            root = Monte(root.root, {"MONTE_VAULT": str(self.folder / "dev.jsonl")})
        run = self.launch(root, "eval", "x", "--checkpoint", checkpoint, skew=skew)
        if run and checkpoint in self.counted and run["id"] < self.counted[checkpoint][0]:
            seen["a later eval with an earlier id"] += 1

    @rule(who=anyone, other=anyone, what=st.sampled_from(["dataset", "experiment"]))
    def delete_during_a_chunk(self, who, other, what):
        def delete():
            seen["deleting during a run"] += 1
            refusal = self.root(other).refusal(what, "delete", "train" if what == "dataset" else "x", "--yes")
            assert refusal["code"] == "E_IN_USE"

        with self.in_the_middle(simulated.MockTrainer, "train", delete):
            self.train(who, 0)

    @rule(who=anyone, skew=skews, meanwhile=st.sampled_from(["nothing", "ctrl-c", "a copy", "a teammate"]))
    def claim(self, who, skew, meanwhile):
        def act():
            seen[f"{meanwhile} during the claim"] += 1
            if meanwhile == "ctrl-c":
                raise KeyboardInterrupt
            if meanwhile == "a copy":
                self.copy(who)
            if meanwhile != "nothing":
                other = self.roots[-1] if meanwhile == "a copy" else self.root(who + 1)
                other.ok("sync")
                assert other.refusal("eval", "x", "--claim", "--yes")["exit"] == 3

        with self.in_the_middle(Evaluation, "_require_complete", act):
            run = self.launch(self.root(who), "eval", "x", "--claim", skew=skew)
        self.claims += [run["id"]] if run else []

    @invariant()
    def what_counts_never_changes(self):
        self.auditor.ok("sync")
        status = self.auditor.json("status", "x")
        for cycle in status["cycles"]:
            found = (cycle["run"], cycle["delta"]["value"])
            assert self.counted.setdefault(cycle["checkpoint"], found) == found
        assert len(status["cycles"]) == len(self.counted)
        assert sorted(one["name"] for one in status["checkpoints"]) == sorted(self.chunks)
        assert ([status["claim"]["run"]] if status["claim"] else []) == self.claims

    @rule()
    def everyone_agrees_after_a_sync(self):
        for root in self.roots * 2:
            root.ok("sync")
        self.what_counts_never_changes()
        for root in self.roots:
            cycles = root.json("status", "x")["cycles"]
            assert {one["checkpoint"]: (one["run"], one["delta"]["value"]) for one in cycles} == self.counted
            root.ok("fsck")


@pytest.mark.heavy
def test_no_sequence_gets_two_claims_changes_a_counted_result_or_loses_a_chunk(monte, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(Context, "registry", Registry())
    # One sequence has every kind of trouble, whatever the random ones draw.
    roots = Roots()
    for step in (
        roots.begin,
        lambda: roots.score(1, 0, 86400, offline=True),
        lambda: roots.sync(1),
        lambda: roots.train(0, -86400),
        lambda: roots.delete_during_a_chunk(0, 1, "dataset"),
        lambda: roots.claim(0, 0, "ctrl-c"),
        lambda: roots.claim(0, 0, "a copy"),
        roots.everyone_agrees_after_a_sync,
    ):
        step()
        roots.what_counts_never_changes()
    roots.teardown()
    assert (len(roots.claims), len(seen)) == (1, 4), seen
    run_state_machine_as_test(
        Roots, settings=settings(max_examples=15, stateful_step_count=15, suppress_health_check=list(HealthCheck))
    )
