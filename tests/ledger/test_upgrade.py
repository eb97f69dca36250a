"""What the index derived does not outlive the code that derived it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import monte_core


def test_an_upgrade_derives_the_status_and_its_deltas_again(lab, monte, tmp_path):
    lab.init().loop()
    installed = shutil.copytree(Path(monte_core.__file__).parent, tmp_path / "installed/monte_core")

    def cycle():
        env = {**os.environ, "MONTE_LOCAL": str(monte.root), "PYTHONPATH": str(installed.parent)}
        argv = [sys.executable, "-m", "monte_core", "status", "x", "--json"]
        return json.loads(subprocess.run(argv, env=env, capture_output=True, check=True).stdout)["cycles"][0]

    before = cycle()
    with (installed / "evidence/statistics.py").open("a") as upgrade:
        upgrade.write("\nZ = 3.0\n")
    assert cycle()["delta"]["low"] < before["delta"]["low"]
