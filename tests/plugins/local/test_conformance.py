"""The local stacks pass the suites that a stranger's must."""

import pytest

from monte_core import testing


@pytest.fixture
def model(tiny):
    return tiny


@pytest.mark.heavy
class TestLocalServing(testing.ServingSuite):
    name = "local"


@pytest.mark.heavy
class TestLocalTrainer(testing.TrainerSuite):
    name = "local"
