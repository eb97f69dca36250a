"""Eight machines, each a process with its own data root, on one MinIO bucket."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("vault", ["s3"], indirect=True)]

# Imports are paid before the race, so that the commands really overlap.
MACHINE = """
import json, sys
from pathlib import Path
from monte_core.testing import Monte

monte = Monte(Path(sys.argv[1]))
for line in sys.stdin:
    result = monte(*json.loads(line), "--json")
    print(json.dumps([result.exit, json.loads(result.stdout)]), flush=True)
"""


@pytest.fixture
def race(team):
    with contextlib.ExitStack() as exits:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": {**os.environ, **team.env}}
        argvs = ([sys.executable, "-c", MACHINE, team.folder / f"racer-{number}"] for number in range(8))
        machines = [exits.enter_context(subprocess.Popen(argv, **pipes)) for argv in argvs]

        def everywhere(*args):
            for machine in machines:
                print(json.dumps(list(map(str, args))), file=machine.stdin, flush=True)
            exits, outputs = zip(*(json.loads(machine.stdout.readline()) for machine in machines), strict=True)
            return sorted(exits), [output for output in outputs if "error" not in output or not output["error"]]

        everywhere("env", "list", "--stored")
        yield everywhere


def test_versions_are_distinct_and_one_init_and_one_claim_win(team, race):
    exits, added = race("env", "add", "--eval", team.folder / "dev.jsonl", "--as", "contested")
    assert exits == [0] * 8
    assert sorted(one["version"] for one in added) == list(range(1, 9))

    assert race(*team.lab.init_args())[0] == [0] + [8] * 7

    team.lab.loop(1, "--push")
    assert race("pull", "x")[0] == [0] * 8
    exits, [claim] = race("eval", "x", "--claim", "--yes")
    assert exits == [0] + [3] * 7
    assert len([key for key in team.storage.list("claims/") if "ticket" in key]) == 1

    race("sync")
    _, statuses = race("status", "x")
    assert [status["claim"]["run"] for status in statuses] == [claim["id"]] * 8
    # No loser saw a sealed task.
    scored = {
        path.parts[-3] for path in team.folder.glob("racer-*/experiments/x/runs/*/results/test*") if path.stat().st_size
    }
    assert scored == {statuses[0]["runs"][0]["id"], claim["id"]}
    team.ann.ok("fsck")
