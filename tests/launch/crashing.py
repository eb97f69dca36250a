"""`crashing.py kill|full FOLDER STEP...`: break those steps of a loop at each write in turn, and finish it from there.

It is a program of its own because it forks, and because an audit hook cannot be removed.
"""

import errno
import functools
import gc
import json
import os
import re
import shutil
import signal
import stat
import sys
import traceback
from pathlib import Path
from unittest import mock

import attrs
import typer

from monte_core.context import Context
from monte_core.evidence.history import History
from monte_core.evidence.records import Outcome
from monte_core.ledger import identity
from monte_core.ledger.encoding import encode, read_record
from monte_core.registry.plugins import Registry
from monte_core.results.result_files import Journal
from monte_core.testing import Monte
from monte_core.testing._cli import Result
from support.clocks import clock_behind
from support.lab import questions, write_rows

MODE, FOLDER, BROKEN = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
LIVE, SAVED = FOLDER / "live", FOLDER / "saved"
monte = Monte(LIVE / "root", {"MONTE_SAVE_SECONDS": "1e-9"})
RECIPE = ["--recipe", "sft", "--source", "train", "--steps", "2", "--from-base"]
STEPS = ALL_STEPS = {
    "dev": ["env", "add", "--eval", write_rows(FOLDER / "dev.jsonl", questions("dev", 5)), "--as", "dev"],
    "test": ["env", "add", "--eval", write_rows(FOLDER / "test.jsonl", questions("test", 7)), "--as", "test"],
    "train": [
        "dataset",
        "add",
        "--from-file",
        write_rows(FOLDER / "train.jsonl", questions("train", 5)),
        "--as",
        "train",
    ],
    "init": ["experiment", "init", "x", "--model", "a/b", "--dev", "dev", "--test", "test", "--serving", "mock"],
    "baseline": ["eval", "x", "--yes"],
    "chunk": ["train", "x", "--yes", *RECIPE, "--set", "gain=1", "--set", "noise=0", "--push"],
    "cycle": ["eval", "x", "--yes"],
    "loop": ["loop", "x", "--yes", *RECIPE, "--cycles", "2", "--set", "gain=0.001", "--set", "noise=0", "--push"],
    "prune": ["prune", "x", "--vault", "--yes"],
    "elsewhere": lambda: move_the_root_in_its_record(),
    "adopt": ["adopt", "--yes"],
    "overtaken": lambda: score_offline_with_a_slow_clock(),
    "late": lambda: bob("sync"),
    "tamper": lambda: change_the_vaults_copy(),
    "conflict": lambda: find_and_mend_the_conflict(),
    "claim": ["eval", "x", "--yes", "--claim"],
    "promote": ["promote", "x", "--confirm", "x", "--dest", LIVE / "out"],
    "second": lambda: begin_an_experiment_on_a_folder(),
    "import": ["import", "y", FOLDER / "theirs", "--yes"],
    "third": lambda: begin_an_experiment_to_sweep(),
    "sweep": ["sweep", "z", "--yes", *RECIPE, "--cycles", "2", "--try", "lr=0,1e-9,1", "--keep", "1"],
}
# These make every recovery longer, so each group is there only when it is to be broken.
for group in (
    ["loop", "prune"],
    ["elsewhere", "adopt"],
    ["overtaken", "late"],
    ["tamper", "conflict"],
    ["second", "import"],
    ["third", "sweep"],
):
    if set(group).isdisjoint(BROKEN):
        STEPS = {step: command for step, command in STEPS.items() if step not in group}
bob = Monte(LIVE / "bob", {"MONTE_VAULT": str(LIVE / "root/vault")})
writes_left = None
STRIDES = {"loop": 7, "sweep": 29}
if sys.argv[1] == "full":
    # A kill meets every write of these.
    STRIDES |= dict.fromkeys(("dev", "test", "train", "init", "baseline", "chunk", "cycle", "import"), 3)
if os.environ.get("EVERY_WRITE"):
    STRIDES = {}


def begin_an_experiment_on_a_folder():
    for name in ("base", "theirs"):
        (FOLDER / name).mkdir(exist_ok=True)
        (FOLDER / name / "weights").write_text(name)
    monte.ok("experiment", "init", "y", "--model", FOLDER / "base", "--dev", "dev", "--test", "test")
    return marked("second")


def begin_an_experiment_to_sweep():
    monte.ok("experiment", "init", "z", *ALL_STEPS["init"][3:])
    monte.ok("eval", "z", "--yes")
    return marked("third")


def move_the_root_in_its_record():
    stored = read_record(monte.root / "place.json", identity.Identity)
    identity.store(monte.root, attrs.evolve(stored, place=attrs.evolve(stored.place, host="gone", inode="0")))
    return marked("elsewhere")


def score_offline_with_a_slow_clock():
    offline = Monte(bob.root, {"MONTE_VAULT": str(FOLDER / "dev.jsonl")})
    # It fetches all but the record of the cycle, as if that had not yet been scored.
    bob.ok("pull", "x"), bob.ok("env", "install", "--all")
    shutil.rmtree(max(bob.root.glob("experiments/x/runs/*")))
    with clock_behind(86400):
        offline.ok("eval", "x", "--yes")
    return marked("overtaken")


def change_the_vaults_copy():
    path = min(LIVE.glob("root/vault/records/*/runs/*/outcome.json"))
    path.write_bytes(encode(attrs.evolve(read_record(path, Outcome), seconds=0)))
    return marked("tamper")


def find_and_mend_the_conflict():
    found = monte("sync")
    if found.exit == 11:
        (min(LIVE.glob("root/vault/records/*/runs/*")) / "outcome.json").unlink()
    return monte("sync") if found.exit == 11 else found


def marked(step):
    (LIVE / step).touch()
    return Result(exit=0, stdout="", stderr="")


def write(frees_space=False):
    global writes_left
    if writes_left is not None:
        writes_left -= 1
        if writes_left < 0 and MODE == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if writes_left < 0 and not frees_space:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def audit(event, args):
    if writes_left is None or event not in ("open", "os.mkdir", "os.link", "os.rename", "os.remove", "os.rmdir"):
        return
    creates = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    if (
        str(args[0]).startswith(str(LIVE))
        and (creates or event != "open")
        and not (event == "os.mkdir" and Path(args[0]).exists())
    ):
        write(frees_space=event in ("os.remove", "os.rmdir"))


def run(step):
    # Only so that the quick mock stacks can reach promotion.
    with mock.patch.object(History, "mock", False) if step == "promote" else mock.patch.dict({}):
        return STEPS[step]() if callable(STEPS[step]) else monte(*STEPS[step])


def run_broken(step, writes):
    """Whether the command reached the write at which it was to break."""
    global writes_left
    if not (child := os.fork()):
        try:
            writes_left = writes
            result = run(step)
            # A sweep ends with its trial's own failure if it cannot record that.
            assert result.exit in (0, 6, 14, *[13] * (step == "sweep")), result.output
            os._exit(0 if writes_left >= 0 else 1 if result.exit else 2)
        except BaseException:
            traceback.print_exc()
            os._exit(99)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 1, 2, -signal.SIGKILL), (step, writes)
    assert code != 2 or step in finished(), f"{step} was acknowledged at write {writes}, and lost"
    return code != 0


def finished():
    stored = [one["name"] for shelf in ("env", "dataset") for one in monte.json(shelf, "list", "--stored")]
    result = monte("status", "x", "--json")
    assert result.exit in (0, 9), result.output
    status = json.loads(result.stdout)
    assert "running" not in [run["status"] for run in status.get("runs", ())]
    assert status.get("claim") or all(one["score"] is None for one in status.get("baseline", ())[1:])
    marks = {"init": "experiment", "baseline": "baseline", "chunk": "checkpoints", "cycle": "cycles", "claim": "claim"}
    # Pruning is harmless to repeat, so it is done once the last of its files has gone.
    lost = [one for one in status.get("checkpoints", ()) if one["lost"] and not one["path"]]
    others = {"loop": len(status.get("cycles", ())) == 3, "prune": lost, "promote": (LIVE / "out").exists()}
    others |= {step: (LIVE / step).exists() for step in ("elsewhere", "overtaken", "tamper", "second", "third")}
    others["sweep"] = others["third"] and any(one["finished"] for one in monte.json("status", "z")["sweeps"])
    others["import"] = others["second"] and monte.json("status", "y")["checkpoints"]
    others["adopt"] = others["elsewhere"] and len(read_record(monte.root / "place.json", identity.Identity).ids) > 1
    others["late"] = len(list(LIVE.glob("root/vault/records/*/runs/*/outcome.json"))) == 4 and others["overtaken"]
    notices = [*LIVE.glob("root/vault/records/*/conflicts/*.json"), *LIVE.glob("root/experiments/x/conflicts.json")]
    others["conflict"] = others["tamper"] and not notices and monte("fsck").exit == 0
    return {*stored, *(step for step, key in marks.items() if status.get(key)), *filter(others.get, others)}


def finish(acknowledged):
    done = finished()
    assert done >= acknowledged
    if "tamper" in done:
        assert find_and_mend_the_conflict().exit == 0
    monte.ok("sync")
    monte.ok("fsck")
    for step in STEPS:
        assert step in done or (result := run(step)).exit == 0, result.output
    assert len(list(LIVE.glob("root/claims/*/ticket-*"))) == 1
    status = monte.json("status", "x")
    assert [one["step"] for one in status["checkpoints"]] == [2, *[2, 4] * ("loop" in STEPS)], "one was trained twice"
    if "sweep" in STEPS:
        swept = monte.json("status", "z")
        assert [one["step"] for one in swept["checkpoints"]] == [2, 2, 4], "one was trained twice"
        assert [one["state"] for one in swept["sweeps"][0]["trials"]] == ["failed", "halved", "finished"]
    assert (monte.root / "experiments/x/runs" / status["cycles"][0]["run"] / "log.txt").exists(), "bob's eval counts"
    return monte.json("verify", LIVE / "out")["delta"]


def shape():
    """Crashes that leave the same files behind need only one recovery."""
    files = [path for path in LIVE.rglob("*") if "/." not in str(path) and path.name not in ("index.sqlite", "log.txt")]
    names = [f"{path} {path.read_text().count(chr(10)) if path.suffix == '.jsonl' else ''}" for path in files]
    names += [path.read_text().count("host") * "+" for path in files if path.name == "place.json"]
    return tuple(sorted(re.sub(r"\b\w{26}\b|\b\w{64}\b", "ID", name) for name in names))


def restore(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)


def main():
    add_line = Journal.add
    Journal.add = lambda self, line: (write(), add_line(self, line))
    os.fsync = lambda descriptor: write() if stat.S_ISREG(os.fstat(descriptor).st_mode) else None
    # Thousands of commands follow, and finding plugins and building parsers would take half their time.
    Context.registry = Registry()
    typer.main.get_command = functools.cache(typer.main.get_command)
    gc.set_threshold(100_000)
    sys.addaudithook(audit)
    LIVE.mkdir()
    restore(LIVE, SAVED)
    expected, shapes, breaks = finish(set()), set(), 0
    # A child that collected would copy every page that it shares with this process.
    gc.freeze()
    for number, step in enumerate(STEPS):
        # A loop's writes are those of a chunk and a cycle, so it is enough to break it in each part of each run.
        for writes in range(0, 10**6 if step in BROKEN else 0, STRIDES.get(step, 1)):
            restore(SAVED, LIVE)
            if not run_broken(step, writes):
                break
            breaks += 1
            if (left := shape()) not in shapes:
                shapes.add(left)
                assert finish(set(list(STEPS)[:number])) == expected, (step, writes)
        if step not in BROKEN:
            restore(SAVED, LIVE)
            assert (result := run(step)).exit == 0, result.output
        restore(LIVE, SAVED)
    report = {
        "steps": [step for step in ALL_STEPS if step not in ("elsewhere", "overtaken", "tamper", "second", "third")],
        "breaks": breaks,
        "recoveries": len(shapes),
        "improved": expected["improved"],
    }
    print(json.dumps(report))


main()
