"""Programs that `make tools` puts under the checkout."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
TOOLS = CHECKOUT / ".tools"


def program(name):
    """The path of a program in `.tools/*/bin` or on the system. Without it the test is skipped by name."""
    folders = [*map(str, sorted(TOOLS.glob("*/bin"))), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed: make tools")
