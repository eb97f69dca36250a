import pytest

from support.gym import STACK, link_stack


@pytest.fixture
def gym(monte):
    """The CLI with Gym installed."""
    if not any(STACK.glob("*.installed")):
        pytest.skip("NeMo Gym is not installed: make tools")
    link_stack(monte.root)
    return monte
