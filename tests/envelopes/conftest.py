import pytest


@pytest.fixture(autouse=True)
def for_every_test(no_run_outlives_its_test):
    """End the runs that a test of this folder leaves behind."""
