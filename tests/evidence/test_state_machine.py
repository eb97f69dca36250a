"""Random command sequences, against a small model of the rules that shares no code with monte."""

import json
import math
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.registry.plugins import Registry
from monte_core.testing import Monte
from support.lab import Lab

cohorts = st.sampled_from(["1", "1", "2"])
rarely = st.sampled_from([False, False, False, True])
seen = Counter()


class Rules(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.monte = Monte(self.folder / "root")
        self.lab = Lab(self.monte, self.folder, tasks=30).init()
        self.baselines = {}  # cohort: dev score
        self.checkpoints = {}  # name: (parent, smoke)
        self.firsts = {}  # (cohort, checkpoint): delta
        self.cycles = []  # (cohort, checkpoint)
        self.newest_eval = self.claim = None

    def teardown(self):
        shutil.rmtree(self.folder)

    def run(self, expected, *args):
        result = self.monte(*args, "--json")
        assert result.exit == expected, result.output
        run = json.loads(result.stdout)
        if not self.claim and run.get("alias") != "claim":
            assert all(one["score"] is None for one in run.get("results", ()) if one["role"] == "sealed")
        return run if expected == 0 else None

    def evaluate(self, expected, cohort, *flags):
        return self.run(expected, "eval", "x", "--yes", "--serving-set", f"version={cohort}", *flags)

    def ancestors(self, name):
        return [name, *self.ancestors(self.checkpoints[name][0])] if name else []

    def selected(self, cohort):
        scored = [(-round(delta, 9), int(name[27:]), name) for (of, name), delta in self.firsts.items() if of == cohort]
        return self.claim["checkpoint"] if self.claim else min(scored)[2] if scored else None

    @initialize(baselines=st.sampled_from(["21", "1", ""]), gain=st.sampled_from([0.1, 0]))
    def begin(self, baselines, gain):
        for cohort in baselines:
            self.base(cohort, rebaseline=True, smoke=False)
        if baselines:
            self.chunk(None, gain, smoke=False)
            self.score(next(iter(self.checkpoints)), "1", smoke=False)

    @rule(cohort=cohorts, rebaseline=st.booleans(), smoke=rarely)
    def base(self, cohort, rebaseline, smoke):
        known = cohort in self.baselines
        if rebaseline and known:
            expected = 3
        elif smoke or known:
            expected = 0
        else:
            expected = 5 if self.baselines and not rebaseline else 3 if self.claim else 0
        run = self.evaluate(expected, cohort, "--step", 0, *["--rebaseline"] * rebaseline, *["--smoke"] * smoke)
        if run and not smoke and not known:
            self.baselines[cohort] = run["results"][0]["score"]

    @rule(data=st.data(), gain=st.sampled_from([0, 0.02, 0.1, -0.02]), smoke=rarely)
    def train(self, data, gain, smoke):
        self.chunk(data.draw(st.sampled_from([None, *range(len(self.checkpoints))])), gain, smoke)

    def chunk(self, index, gain, smoke):
        parent = None if index is None else list(self.checkpoints)[index]
        refused = self.claim or (parent and self.checkpoints[parent][1]) or not (self.baselines or smoke)
        flags = ["--set", f"gain={gain}", *(["--weights-from", parent] if parent else []), *["--smoke"] * smoke]
        if run := self.run(3 if refused else 0, *self.lab.train_args(*flags)):
            self.checkpoints[run["checkpoint"]] = (parent, smoke)

    @precondition(lambda self: self.checkpoints)
    @rule(index=st.integers(0, 9), cohort=cohorts, smoke=rarely)
    def dev(self, index, cohort, smoke):
        self.score(list(self.checkpoints)[~index % len(self.checkpoints)], cohort, smoke)

    def score(self, name, cohort, smoke):
        expected = 3 if self.checkpoints[name][1] else 0 if smoke or cohort in self.baselines else 5
        run = self.evaluate(expected, cohort, "--checkpoint", name, *["--smoke"] * smoke)
        if run and not smoke:
            self.newest_eval = cohort
            if not any(of == cohort and name in self.ancestors(other) for of, other in self.cycles):
                self.cycles.append((cohort, name))
            self.firsts.setdefault((cohort, name), run["results"][0]["score"] - self.baselines[cohort])

    @rule(cohort=cohorts, index=st.none() | st.integers(0, 9))
    def make_claim(self, cohort, index):
        named = (
            list(self.checkpoints)[index % len(self.checkpoints)] if index is not None and self.checkpoints else None
        )
        if self.claim or (named and self.checkpoints[named][1]):
            expected = 3
        elif self.baselines and cohort not in self.baselines:
            expected = 5
        else:
            expected = 0 if self.selected(cohort) and named in (None, self.selected(cohort)) else 3
        selected = self.selected(cohort)
        seen["second claim"] += bool(self.claim)
        if run := self.evaluate(
            expected, cohort, *(["--checkpoint", named, "--exam", "test"] if named else ["--claim"])
        ):
            assert run["checkpoint"] == selected
            self.claim = run
            self.promote()

    @rule(cohort=cohorts)
    def peek(self, cohort):
        if cohort in self.baselines:
            self.evaluate(3, cohort, "--exam", "test")

    @rule()
    def promote(self):
        delta = self.claim and self.claim["results"][0]["delta"]
        improved = delta and delta["won"] - delta["lost"] > 1.96 * math.sqrt(delta["won"] + delta["lost"])
        seen["promoted" if improved else "null" if delta else "unclaimed"] += 1
        # Only so that the quick mock stacks can reach the rule that is under test.
        with mock.patch.object(History, "mock", False):
            self.run(
                0 if improved else 3, "promote", "x", "--confirm", "x", "--dest", tempfile.mkdtemp(dir=self.folder)
            )

    @invariant()
    def status_agrees(self):
        status = self.lab.status()
        cohort = self.newest_eval or next(reversed(self.baselines), None)
        seen["two cohorts"] += len(self.baselines) > 1
        assert (status["cohort"] or {}).get("version") == cohort
        assert [(cycle["checkpoint"], cycle["delta"]["value"]) for cycle in status["cycles"]] == [
            (name, pytest.approx(self.firsts[of, name])) for of, name in self.cycles if of == cohort
        ]
        assert status["selected"] == self.selected(cohort)
        assert (status["claim"] or {}).get("run") == (self.claim or {}).get("id")
        sealed = [(run, one) for run in status["runs"] for one in run["results"] if one["role"] == "sealed"]
        assert len(sealed) == len(self.baselines) + bool(self.claim)
        assert all((one["score"] is None) == (not self.claim) and not run["smoke"] for run, one in sealed)
        assert not any(
            one["delta"] or one["counts"] for run in status["runs"] if run["smoke"] for one in run["results"]
        )


def test_no_sequence_of_commands_breaks_a_rule(monte, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(Context, "registry", Registry())
    run_state_machine_as_test(
        Rules, settings=settings(max_examples=25, stateful_step_count=20, suppress_health_check=list(HealthCheck))
    )
    assert all(seen[case] for case in ("second claim", "promoted", "null", "unclaimed", "two cohorts")), seen
