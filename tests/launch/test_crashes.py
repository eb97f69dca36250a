import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["kill", "full"])
def test_a_loop_broken_at_any_write_finishes_with_the_same_claim(monte, tmp_path, mode):
    here = Path(__file__).parent
    env = {**os.environ, "PYTHONPATH": str(here.parent)}
    done = subprocess.run(
        [sys.executable, here / "crashing.py", mode, tmp_path], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["breaks"] > 200, report["recoveries"] > 50, report["improved"]) == (True, True, True), report
