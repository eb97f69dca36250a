"""Each cause in the exit-code table: its code, its name and its fix."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.lab import Lab, wait_for, write_rows

EXITS = {
    "E_REFUSAL": 3,
    "E_NO_BASELINE": 3,
    "E_FROZEN_FIELD": 4,
    "E_NOT_COMPARABLE": 5,
    "E_PREFLIGHT": 6,
    "E_CONFIRM": 7,
    "E_EXPERIMENT_EXISTS": 8,
    "E_NOT_FOUND": 9,
    "E_NOT_RUNNING": 10,
    "E_CORRUPT_STATE": 11,
    "E_SERVING": 12,
    "E_VERIFICATION": 13,
    "E_STORAGE": 14,
    "E_IN_USE": 18,
}


@pytest.fixture
def refuses(monte):
    def check(args, code, cause, fix):
        error = monte.refusal(*(args.split() if isinstance(args, str) else args))
        assert (error["code"], error["exit"]) == (code, EXITS[code]), error
        assert cause in error["cause"]
        assert fix in error["fix"]

    return check


@pytest.mark.parametrize(
    "args",
    [
        "eval x --nonsense",
        "eval",
        "evl x",
        "train x --source train --steps 1",
        "train x --recipe sft --steps 1",
        "train x --recipe sft --source train --steps 0",
        "train x --recipe sft --source train --steps 1 --set novalue",
        "experiment init x --model m --dev a --test b --guard c",
        "env add --as a",
    ],
)
def test_usage_is_one_line_and_leaves_nothing(monte, args):
    result = monte(*args.split(), "--json")
    assert (result.exit, len(result.stderr.splitlines()), json.loads(result.stdout)["error"]["exit"]) == (2, 1, 2)
    assert not monte.root.exists()


def test_init(lab, monte, refuses, tmp_path):
    lab.add("practice", 8, kind="--training")
    lab.add("other", 8, "--grader", "contains")
    (tmp_path / "leak.csv").write_text("prompt,answer\n  DEV   Ｑuestion 3,a\nnew,b\n")
    monte.ok("env", "add", "--eval", "leak.csv", "--as", "leak")
    (tmp_path / "empty").mkdir()
    refuses(lab.init_args("--guard", "dev:0.1"), "E_REFUSAL", "dev@1 is named twice", "once")
    refuses(lab.init_args("--dev", "practice"), "E_REFUSAL", "training environment", "--eval")
    refuses(lab.init_args("--test", "leak"), "E_REFUSAL", "1 prompts are in both", "monte dataset split")
    refuses(
        "experiment init x --model a/b --dev dev --test other --serving mock",
        "E_REFUSAL",
        "different graders",
        "--grader",
    )
    refuses(lab.init_args("--dev", "dve"), "E_NOT_FOUND", "dve", "did you mean dev")
    refuses(lab.init_args("--sampling", "top_q=1"), "E_REFUSAL", "top_q", "top_p")
    refuses(lab.init_args("--sampling", "top_p=2"), "E_REFUSAL", "top_p", "correct")
    refuses(lab.init_args("--serving-set", "verison=1"), "E_REFUSAL", "verison", "did you mean version")
    refuses(lab.init_args("--model", "./nowhere"), "E_NOT_FOUND", "nowhere", "folder")
    refuses(lab.init_args("--model", "empty"), "E_REFUSAL", "empty", "folder")
    refuses("experiment init x --model no/such-model --dev dev --test test", "E_NOT_FOUND", "no/such-model", "check")
    refuses(lab.init_args(name="../x"), "E_REFUSAL", "cannot name", "letters")
    assert monte.json("experiment", "list") == []
    output = monte.ok(*lab.init_args("--guard", "other:0.02")).output
    assert "can detect a gain of about 0.198" in output
    assert "needs 189 tasks" in output
    refuses(lab.init_args(), "E_EXPERIMENT_EXISTS", "x", "another name")


def test_train_checks_come_in_order(lab, monte, refuses):
    lab.init()
    train = "train x --steps 1 --trainer mock --recipe"
    refuses(f"{train} dpo --source trian", "E_NOT_FOUND", "trian", "did you mean train")
    refuses(f"{train} stf --source train", "E_NOT_FOUND", "stf", "sft")
    refuses(f"{train} dpo --source train", "E_REFUSAL", "starting point", "--from-base")
    refuses(f"{train} dpo --source train --from-base", "E_REFUSAL", "dpo takes", "--recipe sft")
    refuses(f"{train} grpo --source dev --from-base", "E_REFUSAL", "kind eval", "--source")
    refuses(f"{train} sft --source train --from-base --set lrr=1", "E_REFUSAL", "lrr", "lr")
    refuses(f"{train} sft --source train --from-base", "E_NO_BASELINE", "dev@1, test@1", "monte eval x")
    lab.eval("--exam", "dev")
    refuses(f"{train} sft --source train --from-base", "E_NO_BASELINE", "on test@1", "monte eval x")
    assert [result["exam"] for result in lab.eval()["results"]] == ["test@1"]
    refuses(f"{train} sft --source train --from-base", "E_CONFIRM", "no terminal", "--yes")
    assert len(lab.status()["runs"]) == 2
    lab.init(name="y")
    (monte.root / "environments/dev/1/tasks.jsonl").write_text("drifted")
    refuses(lab.train_args(name="y"), "E_NO_BASELINE", "y has no baseline", "monte eval y")
    refuses(lab.train_args(), "E_PREFLIGHT", "tasks.jsonl has changed", "--force")
    refuses("recipe show bad.yaml", "E_NOT_FOUND", "bad.yaml", "sft")
    (lab.folder / "bad.yaml").write_text("algorithm: ppo")
    refuses("recipe show bad.yaml", "E_REFUSAL", "algorithm=ppo", "one of sft")


def test_a_continuation_changes_nothing(lab, monte, refuses, tmp_path):
    lab.init().eval()
    parent = lab.train("--set", "lr=0.002")
    refuses(
        lab.train_args("--parent", parent, "--set", "lr=0.001"), "E_REFUSAL", "setting lr", f"--weights-from {parent}"
    )
    refuses([*lab.train_args("--parent", parent), "--from-base"], "E_REFUSAL", "several flags", "one of")
    refuses(lab.train_args("--parent", "train@10"), "E_NOT_FOUND", "never an alias", parent)
    child = monte.json(*lab.train_args("--parent", parent))
    assert (child["step"], child["plan"]["settings"]["lr"]) == (20, 0.002)
    monte.ok("dataset", "add", "--from-file", write_rows(tmp_path / "more.jsonl", "more", 9), "--as", "train")
    refuses(lab.train_args("--parent", parent), "E_REFUSAL", "from train@1 to train@2", "--weights-from")
    stage = monte.json(*lab.train_args("--weights-from", parent))["plan"]
    assert (stage["step"], stage["settings"]["lr"], stage["resume"], stage["reference"]) == (20, 0.001, False, parent)


def test_overlap(own, monte, refuses, tmp_path):
    own.init().eval()
    rows = [
        {"prompt": prompt, "answer": "a"}
        for prompt in ("fresh", "TEST  question 1", "Dev question 2", "dev question, 3!")
    ]
    turns = [("user", "test question 5"), ("assistant", "a"), ("user", "sure?"), ("assistant", "yes")]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "chat.jsonl").write_text(
        json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]})
    )
    monte.ok("dataset", "add", "--from-file", "chat.jsonl", "--as", "chat")
    refuses(own.train_args("--source", "chat"), "E_REFUSAL", "1 with test@1, at row 1", "--drop-overlap")
    monte.ok("dataset", "add", "--from-file", "rows.jsonl", "--as", "leaky", "--system", "Be brief.")
    refuses(
        own.train_args("--source", "leaky"),
        "E_REFUSAL",
        "1 with dev@1, at row 3; 1 with test@1, at row 2",
        "--drop-overlap",
    )
    run = monte.json(*own.train_args("--source", "leaky", "--drop-overlap"))
    assert (run["plan"]["rows"], run["plan"]["dropped_rows"]) == (2, 2)
    assert "near duplicates of exam prompts: 1 with dev@1, at row 4" in run["warnings"][0]
    assert "system prompt" in run["warnings"][1]
    own.train("--source", "leaky", "--parent", run["checkpoint"])
    for job in own.noted("jobs"):
        assert [json.loads(line)["messages"][1]["content"] for line in job["lines"]] == ["fresh", "dev question, 3!"]


def test_training_uses_the_exams_grader_unless_init_said_otherwise(lab, refuses):
    lab.add("practice", 8, "--grader", "contains", kind="--training")
    lab.init().init("--allow-other-grader", name="y")
    grpo = ("--recipe", "grpo", "--source", "practice", "--smoke")
    refuses(lab.train_args(*grpo), "E_REFUSAL", "grader of dev@1", "--allow-other-grader")
    assert lab.train(*grpo, name="y").endswith("/2")


def test_frozen_fields(lab, refuses):
    lab.init("--max-tokens", 9, "--sampling", "dev:top_p=0.5")
    for flag in (
        "--max-tokens 8",
        "--temperature 1",
        "--repeats 2",
        "--seed 1",
        "--model a/b",
        "--sampling dev:top_p=1",
    ):
        refuses(f"eval x --yes {flag}", "E_FROZEN_FIELD", "frozen as", "experiment init")
    same = ("--max-tokens", 9, "--temperature", 0, "--seed", 0, "--model", lab.model, "--sampling", "dev:top_p=0.5")
    assert lab.eval(*same)["admissible"]


def test_names(lab, monte, refuses):
    lab.init().eval()
    first, second = lab.train(), lab.train("--set", "lr=0.002")
    refuses("status xx", "E_NOT_FOUND", "xx", "did you mean x")
    refuses("show x/eval@5", "E_NOT_FOUND", "eval@5", "eval@0")
    refuses("show eval@0", "E_NOT_FOUND", "does not name a run", "/RUN")
    refuses("show x/train@10", "E_REFUSAL", f"{first[:26]}, {second[:26]}", "name one")
    refuses("eval x --yes", "E_REFUSAL", f"tips: {first}, {second}", "--checkpoint")
    refuses("eval x --yes --step 10", "E_REFUSAL", f"{first}, {second}", "--checkpoint")
    refuses("eval x --yes --step 11", "E_NOT_FOUND", "step 11", "monte status x")
    refuses(f"eval x --yes --step 10 --checkpoint {first}", "E_REFUSAL", "two flags naming one target", "drop")
    refuses(f"eval x --yes --checkpoint {first[:26]}/3", "E_NOT_FOUND", "no checkpoint", first)
    refuses("eval x --yes --exam tset", "E_NOT_FOUND", "tset", "test")
    refuses("stop x/eval@0", "E_NOT_RUNNING", "succeeded", "monte show")
    refuses("env delete dev --yes", "E_IN_USE", "pinned by experiment x", "experiment delete x")
    assert monte.json("show", f"x/{first[:26]}")["checkpoint"] == first


def test_drift(lab, monte, refuses):
    lab.init()
    tasks = monte.root / "environments/test/1/tasks.jsonl"
    tasks.write_text(tasks.read_text().replace("label-1", "label-2"))
    refuses("eval x --yes --exam dev", "E_PREFLIGHT", "tasks.jsonl has changed", "monte env install test@1 --force")
    refuses("env install test", "E_REFUSAL", "no longer matches", "--force")
    refuses(lab.init_args(name="y"), "E_REFUSAL", "no longer matches", "--force")
    monte.ok("env", "install", "test@1", "--force")
    (lab.model / "skill.txt").write_text("3")
    refuses("eval x --dry-run", "E_PREFLIGHT", "skill.txt has changed", "restore")
    (lab.model / "skill.txt").write_text("2")
    lab.eval()
    with (monte.root / "datasets/train/1/rows.jsonl").open("a") as rows:
        rows.write("\n")
    refuses(lab.train_args(), "E_CORRUPT_STATE", "rows.jsonl has changed", "monte dataset install train@1 --force")


def test_grader_drift(monte, refuses, tmp_path):
    (tmp_path / "mood").write_text("1")
    (tmp_path / "g.py").write_text(
        "def grade(task, answer):\n"
        f"    return float(open({str(tmp_path / 'mood')!r}).read()) * (answer == task['answer'])\n"
    )
    lab = Lab(monte, tmp_path, grader=("--grader", "g.py")).init()
    right = round(lab.eval()["results"][0]["score"] * 40)
    assert monte.json("regrade", "x/eval@0")["disagreements"] == []
    (tmp_path / "mood").write_text("0.5")
    refuses(lab.train_args(), "E_PREFLIGHT", "has drifted", "monte regrade")
    report = monte.json("regrade", "x/eval@0")
    assert (report["checked"], len(report["disagreements"]), report["blind"]) == (40, right, ["test@1"])


def test_free_space(lab, refuses, monkeypatch):
    lab.init()
    monkeypatch.setenv("MONTE_MIN_FREE_GB", "1e9")
    refuses("eval x --yes", "E_PREFLIGHT", "free space", "monte prune x")


def test_foreign_gpu_processes(own, refuses, monkeypatch):
    """There is no GPU here, so the driver's replies are scripted on the real pynvml module."""
    import pynvml

    busy = {0: ([4242], 1), 1: ([], 50), 2: ([], 1)}
    replies = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda gpu: "H100",
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in busy[gpu][0]],
        "nvmlDeviceGetMemoryInfo": lambda gpu: pynvml.c_nvmlMemory_t(total=80, used=busy[gpu][1]),
    }
    for name, reply in replies.items():
        monkeypatch.setattr(pynvml, name, reply)
    own.init("--serving-set", "gpus=1")
    refuses("eval x --yes", "E_PREFLIGHT", "GPU 0 (H100) is in use by process 4242", "CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    refuses("eval x --yes", "E_PREFLIGHT", "unseen process", "CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    own.eval()
    refuses(own.train_args(), "E_PREFLIGHT", "GPU 0", "wait")


def test_the_approved_plan_is_the_stored_one(lab, monte, refuses):
    import hashlib

    lab.init()
    preview = monte.json("eval", "--dry-run", "x")
    assert lab.status()["runs"] == []
    refuses(
        f"eval x --yes --label other --expect-hash {preview['config_hash']}",
        "E_CONFIRM",
        "not the expected",
        "--dry-run",
    )
    run = monte.json("eval", "run", "x", "--yes", "--expect-hash", preview["config_hash"])
    stored = (lab.run_folder(run["id"]) / "plan.json").read_bytes()
    assert run["plan"] == preview["plan"] == json.loads(stored)
    assert run["config_hash"] == preview["config_hash"] == f"sha256:{hashlib.sha256(stored).hexdigest()}"
    assert str(monte.root) not in stored.decode()


@pytest.mark.parametrize(("typed", "code", "runs"), [(b"y\n", 0, 1), (b"n\n", 7, 0), (None, 1, 0)])
def test_the_prompt_on_a_terminal(lab, monte, typed, code, runs):
    lab.init("--serving-set", "delay=0.3")
    terminal, child = pty.openpty()
    env = {**os.environ, "MONTE_LOCAL": str(monte.root), "TERM": "xterm"}
    command = [sys.executable, "-m", "monte_core", "eval", "x"]
    process = subprocess.Popen(command, stdin=child, stdout=child, stderr=child, env=env, preexec_fn=default_sigint)
    screen = b""
    while b"launch?" not in screen:
        screen += os.read(terminal, 4096)
    os.write(terminal, typed) if typed else process.send_signal(signal.SIGINT)
    assert process.wait(60) == code
    assert (b"left" in os.read(terminal, 65536)) == bool(runs)
    assert len(lab.status()["runs"]) == runs
    for descriptor in (terminal, child):
        os.close(descriptor)


def default_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_broken_pipe_exits_1_quietly(lab, monte):
    lab.init()
    process = monte.start("status", "x")
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (1, "")


def test_the_lock(own, monte, refuses):
    own.init().eval()
    own.order(trainer="wait")
    first = monte.start(*own.train_args())
    wait_for(lambda: own.noted("jobs"))
    running = own.status()["runs"][-1]
    assert running["status"] == "running"
    refuses("eval x --yes", "E_PREFLIGHT", "lock", f"monte stop x/{running['id']}")
    refuses("eval x --dry-run", "E_PREFLIGHT", "lock", "monte stop")
    refuses("experiment delete x --yes", "E_IN_USE", "in progress", "stop")
    own.order()
    first.communicate(timeout=60)
    assert own.status()["runs"][-1]["status"] == "succeeded"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("results/dev.jsonl", '"reward": 0.0', '"reward": 1.0'),
        ("outcome.json", '"truncated":0', '"truncated":1'),
        ("plan.json", '"smoke":false', '"smoke":true'),
        ("started.json", "{", "["),
        ("../../experiment.json", '"repeats":1', '"repeats":2'),
    ],
)
def test_a_changed_record_refuses_even_with_a_current_index(lab, monte, refuses, name, old, new):
    path = lab.run_folder(lab.init().loop()["cycles"][0]["run"]) / name
    monte.ok("fsck")
    path.write_text(path.read_text().replace(old, new, 1))
    refuses("status x", "E_CORRUPT_STATE", path.name, "monte")
    refuses("fsck", "E_CORRUPT_STATE", path.name, "monte sync")


def test_a_newer_format_refuses_clearly(lab, monte, refuses):
    path = lab.run_folder(lab.init().eval()["id"]) / "outcome.json"
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    refuses("status x", "E_CORRUPT_STATE", "format 2", "upgrade monte")


def test_an_unreachable_vault_stops_only_the_claim(lab, monte, refuses):
    lab.init().eval()
    shutil.move(monte.root / "vault", monte.root / "unmounted")
    assert "without the Vault" in monte.ok(*lab.train_args()).stderr
    lab.eval()
    refuses("eval x --claim --yes", "E_STORAGE", "a claim needs the Vault", "MONTE_VAULT")
    assert lab.status()["ticket"] is None
    shutil.move(monte.root / "unmounted", monte.root / "vault")
    assert lab.eval("--claim")["admissible"]


def test_mock_and_real_never_mix(own, refuses):
    own.init().eval()
    refuses(
        "train x --yes --recipe sft --source train --steps 1 --from-base --trainer mock",
        "E_REFUSAL",
        "real experiment",
        "init",
    )
    refuses("eval x --yes --serving mock --rebaseline", "E_REFUSAL", "real experiment", "init")


def test_no_traceback_without_debug(lab, monte, monkeypatch):
    from monte_core.testing import Monte
    from monte_core.workspace.statuses import Statuses

    monkeypatch.setattr(Statuses, "status", lambda *_: 1 / 0)
    result = Monte(monte.root, {"MONTE_DEBUG": ""})("status", "x")
    assert (result.exit, len(result.stderr.splitlines())) == (3, 1)
    assert "MONTE_DEBUG=1" in result.stderr
