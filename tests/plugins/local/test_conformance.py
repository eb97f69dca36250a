"""The local stacks pass the suites that a stranger's must."""

import pytest

from monte_core import testing
from support.tiny_model import build_tiny_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return build_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.mark.heavy
class TestLocalServing(testing.ServingSuite):
    name = "local"


@pytest.mark.heavy
class TestLocalTrainer(testing.TrainerSuite):
    name = "local"
