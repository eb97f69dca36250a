"""A run's record keeps its warnings, however it ends."""

import pytest

from monte_plugin_basics.mock import MockTrainer


@pytest.mark.parametrize(("error", "status"), [(RuntimeError("no memory"), "failed"), (KeyboardInterrupt(), "stopped")])
def test_a_run_that_does_not_finish_keeps_its_warnings(lab, monte, monkeypatch, error, status):
    def train(self, job, host):
        host.warn("half of the rows are cut off")
        raise error

    lab.init().eval()
    monkeypatch.setattr(MockTrainer, "train", train)
    assert monte(*lab.train_args()).exit != 0
    run = lab.status()["runs"][-1]
    assert run["status"] == status
    assert run["warnings"] == ["half of the rows are cut off"]
