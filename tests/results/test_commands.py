"""The command that is printed for an interrupted launch."""

import shlex

from monte_core.evidence.records import PluginSpec, TrainPlan
from monte_core.results.commands import chunk_command


def test_options_that_python_gave_are_written_as_the_flags_take_them():
    launcher = PluginSpec(name="process", options={"pass_env": ["A", "B"]})
    plan = TrainPlan(
        **dict.fromkeys(("experiment", "experiment_hash", "model", "trainer", "source", "source_fingerprint"), "x"),
        **dict.fromkeys(("step", "start_step", "seed", "rows"), 1),
        algorithm="sft",
        settings={},
        launcher=launcher,
    )
    assert 'pass_env=["A", "B"]' in shlex.split(chunk_command(plan, None))
