"""The fixtures `lab` and `own`, which most tests start from."""

import os
from unittest import mock

import pytest

from monte_core.testing import Monte
from support.lab import Lab


def settings_in_force():
    return [name for name in os.environ if name.startswith("MONTE_") and not name.startswith("MONTE_GROUP_")]


@pytest.fixture(scope="session")
def root_with_sources(tmp_path_factory):
    """A data root with a lab's three sources, added once with default settings."""
    folder = tmp_path_factory.mktemp("sources")
    with mock.patch.dict(os.environ):
        for name in settings_in_force():
            del os.environ[name]
        return Lab(Monte(folder / "root"), folder).monte.root


@pytest.fixture
def make_lab(monte, tmp_path, root_with_sources):
    """Copy the sources, unless an earlier fixture has begun a data root or named another Vault."""
    untouched = not monte.root.exists() and not monte.env and "MONTE_VAULT" not in os.environ
    return lambda own: Lab(monte, tmp_path, own=own, copy_of=root_with_sources if untouched else None)


@pytest.fixture
def lab(make_lab):
    """Sources for the mock stacks."""
    return make_lab(own=False)


@pytest.fixture
def own(make_lab):
    """Sources for a user's own server and trainer, which run as real processes."""
    return make_lab(own=True)
