"""What lets the other tests pass on a new machine."""

import shutil
import subprocess
import sys

import pytest

from support.tools import CHECKOUT


@pytest.mark.slow
def test_ctrl_c_reaches_a_child_when_the_tests_run_as_a_background_job(tmp_path):
    inner = [
        "tests/launch/test_preflight.py",
        "-k",
        "prompt_on_a_terminal and None",
        f"--basetemp={tmp_path / 'inner'}",
    ]
    ignoring = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]

    done = subprocess.run(
        [*ignoring, sys.executable, "-m", "pytest", *inner], cwd=CHECKOUT, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout
    assert "1 passed" in done.stdout


def test_the_installer_lists_what_it_would_fetch_and_fetches_nothing(tmp_path):
    (tmp_path / "tests/tools").mkdir(parents=True)
    script = shutil.copy(CHECKOUT / "tests/tools/install.sh", tmp_path / "tests/tools")

    listed = subprocess.check_output([script, "--list"], text=True)

    assert "NeMo Gym" in listed
    assert "no service enabled" in listed
    assert "SmolLM2" not in listed
    assert not list((tmp_path / ".tools").iterdir())
