"""Chunks through the real CLI, against the stand-in."""

import json
import signal
from pathlib import Path

import attrs
import pytest

from support.clusters import gone
from support.experiment import MODEL_FILES, checkpoint_folder, newest_run, train
from support.lab import wait_for


def chunk(recipe="sft", *flags, **options):
    return train("nemo-rl", recipe, *flags, **{"settings": {"batch_size": 2}} | options)


def history(nemo, run, weights="model.safetensors"):
    return json.loads((checkpoint_folder(nemo, run) / weights).read_text())


def acting(nemo, fault, **more):
    return attrs.evolve(nemo, env={**nemo.env, "STAND_IN": fault, **more})


def test_chunks_continue_branch_and_start_a_new_stage(nemo):
    first = nemo.json(*chunk())
    second = nemo.json(*chunk(steps=3, start=("--parent", first["checkpoint"])))
    branch = nemo.json(*chunk(steps=1, start=("--parent", first["checkpoint"])))
    stage = nemo.json(*chunk("grpo", start=("--weights-from", branch["checkpoint"])))
    later = nemo.json(*chunk("grpo", steps=1, start=("--parent", stage["checkpoint"])))
    assert [(run["step"], " ".join(history(nemo, run))) for run in (first, second, branch, later)] == [
        (2, "r0 r1"),
        (5, "r0 r1 r2 r3 r4"),
        (3, "r0 r1 r2"),
        (6, "r0 r1 r2 r0 r1 r2"),
    ]
    assert [path.name for path in (checkpoint_folder(nemo, later) / "state").iterdir()] == ["step_3"]
    assert "step 6 loss 0.3333" in nemo.ok("logs", f"exp/{later['id']}").stdout


def test_a_checkpoint_has_the_base_models_own_files_and_evaluates(nemo):
    folder = checkpoint_folder(nemo, nemo.json(*chunk()))
    assert {path.name for path in folder.iterdir()} == {*MODEL_FILES, "model.safetensors.index.json", "state"}
    for name in ("tokenizer_config.json", "chat_template.jinja", "generation_config.json"):
        assert (folder / name).read_text() == MODEL_FILES[name]
    assert json.loads((folder / "config.json").read_text()) == {"dtype": "bfloat16"}
    assert nemo.json("eval", "exp", "--yes")["step"] == 2


def test_dpo_keeps_the_stages_reference_in_every_chunk(nemo):
    tuned = nemo.json(*chunk(steps=1))
    first = nemo.json(*chunk("dpo", steps=1, start=("--weights-from", tuned["checkpoint"])))
    second = nemo.json(*chunk("dpo", steps=1, start=("--parent", first["checkpoint"])))
    policy = json.loads((checkpoint_folder(nemo, second) / "state/step_2/config.yaml").read_text())["policy"]
    assert (Path(policy["model_name"]), policy["dtensor_cfg"]["_v2"]) == (checkpoint_folder(nemo, tuned), False)
    assert history(nemo, second, "pytorch_model.bin") == ["r0", "r0", "r1"]


def test_a_reference_that_would_move_is_refused(nemo):
    settings = {"batch_size": 2, "policy.dtensor_cfg._v2": "true"}
    result = nemo.ok(*chunk("dpo", "--json", settings=settings))
    assert "--parent cannot continue" in result.stderr
    error = nemo.refusal(*chunk("dpo", start=("--parent", json.loads(result.stdout)["checkpoint"])))
    assert (error["code"], "--weights-from" in error["fix"]) == ("E_REFUSAL", True)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("stop early", "no checkpoint at step 2"),
        ("crash", "CUDA out of memory"),
        ("mask", "learned from nothing"),
        ("diverge", "loss of nan"),
        ("no optimizer", "lacks state/step_2/policy/optimizer"),
        ("no weights", "no complete weights"),
    ],
)
def test_a_bad_chunk_fails_and_leaves_no_checkpoint(nemo, fault, said):
    error = acting(nemo, fault).refusal(*chunk())
    assert (error["code"], said in error["cause"]) == ("E_VERIFICATION", True), error
    assert newest_run(nemo)["status"] == "failed"
    assert nemo.json("status", "exp")["checkpoints"] == []


def test_metrics_arrive_while_the_chunk_runs_and_stop_ends_it(nemo, tmp_path):
    pid = tmp_path / "pid"
    with acting(nemo, "hang", STAND_IN_PID=str(pid)).start(*chunk()) as process:
        try:
            wait_for(lambda: pid.exists() and pid.read_text())
            name = f"exp/{newest_run(nemo)['id']}"
            wait_for(lambda: "step 1 loss 1" in nemo.ok("logs", name).stdout)
            nemo.ok("stop", name)
        finally:
            process.send_signal(signal.SIGINT)
    assert newest_run(nemo)["status"] == "stopped"
    assert gone(int(pid.read_text()))


def test_docker_gets_the_official_image_and_every_path_of_the_config(nemo, engine):
    first = nemo.json(*chunk())
    second = nemo.json(*chunk(start=("--parent", first["checkpoint"]), launcher=("docker", {})))
    [container], folder = engine.created.values(), checkpoint_folder(nemo, second)
    config = json.loads((folder / "state/step_4/config.yaml").read_text())
    needed = [config["policy"]["model_name"], config["policy"]["tokenizer"]["name"], container["Cmd"][-1], folder]
    needed += [config["data"]["train"]["data_path"], config["logger"]["log_dir"], checkpoint_folder(nemo, first)]
    mounted = [mount["Target"] for mount in container["HostConfig"]["Mounts"]]
    assert not [path for path in needed if not any(map(Path(path).is_relative_to, mounted))]
    assert container["Image"] == "nvcr.io/nvidia/nemo-rl:v0.7.0"


def test_without_nemo_rl_the_fix_names_the_launchers(nemo, tmp_path):
    absent = attrs.evolve(nemo, env={"MONTE_NEMO_RL": str(tmp_path / "absent")})
    error = absent.refusal(*chunk())
    assert (error["code"], "--launcher docker" in error["fix"]) == ("E_PREFLIGHT", True)
    [listed] = [plugin for plugin in absent.json("plugins") if plugin["name"] == "nemo-rl"]
    assert "MONTE_NEMO_RL" in listed["reason"]


def test_a_mixture_in_chunks_is_read_as_in_one_run(nemo, tmp_path):
    (tmp_path / "more.csv").write_text("id,prompt,completion\n" + "".join(f"r{n},more {n},yes\n" for n in range(8)))
    nemo.ok("dataset", "add", "--from-file", tmp_path / "more.csv", "--as", "more")
    first = nemo.json(*chunk("sft", "--source", "more", steps=3))
    second = nemo.json(*chunk("sft", "--source", "more", steps=5, start=("--parent", first["checkpoint"])))
    assert history(nemo, second) == history(nemo, nemo.json(*chunk("sft", "--source", "more", steps=8)))
    assert {row.partition(":")[0] for row in history(nemo, second)} == {"1", "2"}
