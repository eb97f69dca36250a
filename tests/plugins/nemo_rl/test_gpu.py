"""The whole stack on one NVIDIA GPU: `pytest -m optin tests/plugins/nemo_rl/test_gpu.py`. It has not been run yet."""

import os
import shutil

import attrs
import pytest

from support.experiment import prepare_experiment, train

CHECKOUT = {name: value for name, value in os.environ.items() if name.startswith("MONTE_NEMO_RL")}


@pytest.mark.optin
@pytest.mark.timeout(7200)
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")
def test_nemo_rl_trains_continues_and_changes_stage(monte, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    nemo = attrs.evolve(monte, env=CHECKOUT)
    prepare_experiment(nemo, tmp_path, model="HuggingFaceTB/SmolLM2-135M-Instruct", serving=("--serving", "local"))

    def chunk(recipe, steps, start, **settings):
        launcher = "process" if CHECKOUT else "docker", {"gpus_per_node": 1}
        run = nemo.json(*train("nemo-rl", recipe, steps=steps, start=start, settings=settings, launcher=launcher))
        return run["checkpoint"]

    def score(checkpoint):
        return nemo.json("eval", "exp", "--yes", "--checkpoint", checkpoint)["results"][0]["score"]

    lora = chunk("sft", 10, ("--from-base",), batch_size=4, lora_rank=8, lr=1e-3)
    continued = chunk("sft", 10, ("--parent", lora))
    assert score(continued) == 1
    preferred = chunk("dpo", 2, ("--weights-from", continued), batch_size=4)
    assert score(chunk("grpo", 2, ("--weights-from", preferred), batch_size=4, group_size=2)) == 1
