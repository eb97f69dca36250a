"""One finished mock experiment for the tests that only read."""

import json
import shutil
from types import SimpleNamespace

import pytest

from monte_core.testing import Monte
from support.lab import Lab

HOSTILE = ("<img src=x onerror=alert(1)>", "[bold]loud[/bold]", "\x1b[31mred\x1b]0;title\x07", "=1+1", "</script><!--")


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """A mock experiment with a guard, a rival and two branches, as it stood `before` and `after` its claim.

    The mock answers with a task's reference, so these references put hostile text in a model's mouth.
    """
    folder = tmp_path_factory.mktemp("story")
    monte = Monte(folder / "after", {"MONTE_VAULT": "", "MONTE_TRACK": ""})
    lab = Lab(monte, folder)
    for name, mark in (("dev", "visible"), ("test", "SECRET")):
        rows = [
            {"id": f"{mark}-{n}", "prompt": f"{HOSTILE[(n + 1) % 5]} {mark} question {n}", "answer": HOSTILE[n % 5]}
            for n in range(67)
        ]
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        monte.ok("env", "add", "--eval", folder / "rows.jsonl", "--as", name)
    lab.add("general", 60)
    (folder / "prompt.txt").write_text(f"Think hard. {HOSTILE[0]}")
    lab.init("--guard", "general:0.1", "--rival", f"prompted:system={folder / 'prompt.txt'}")
    lab.loop(2, "--label", "".join(HOSTILE))
    lab.loop(1, "--set", "gain=-0.01", "--set", "noise=0.3")
    shutil.copytree(monte.root, folder / "before")
    lab.eval("--claim")
    return SimpleNamespace(before=Monte(folder / "before", monte.env), after=monte, hostile=HOSTILE)
