"""Programs that `make tools` puts under the checkout."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
TOOLS = CHECKOUT / ".tools"

# Whether the running test is one that `make test` leaves out. conftest.py keeps it up to date.
allowed = True


def program(name):
    """The path of a program in `.tools/*/bin` or on the system. Without it the test is skipped by name."""
    assert allowed or name in ("git", "ssh"), f"make test does not install {name}: mark this test as slow"
    folders = [*map(str, sorted(TOOLS.glob("*/bin"))), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed: make tools")
