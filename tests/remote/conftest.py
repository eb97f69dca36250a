import pytest


@pytest.fixture(autouse=True)
def for_every_test(no_real_cloud):
    """Keep every test of this folder away from the real cloud."""
