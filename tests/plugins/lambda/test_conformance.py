"""The Lambda provider passes the suite that a stranger's must."""

import pytest

from monte_core import testing
from monte_plugin_lambda import client
from support.lambda_cloud import LambdaCloud


class TestLambda(testing.CloudProviderSuite):
    name, patience, pause = "lambda", 60, 0.01

    @pytest.fixture(autouse=True)
    def stand_in(self, request, tmp_path, monkeypatch):
        assert "monte" not in request.fixturenames, "it would clear the stand-in's URL"
        monkeypatch.setattr(client, "REQUEST_GAP", 0.002)
        monkeypatch.setattr(client, "LAUNCH_GAP", 0.002)
        with LambdaCloud(tmp_path / "cloud") as cloud:
            for name, value in cloud.env.items():
                monkeypatch.setenv(name, value)
            yield
            assert not cloud.billing
