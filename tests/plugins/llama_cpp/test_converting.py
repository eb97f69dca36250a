"""Conversion through the real command line and the real converter."""

import json
import os
import shutil
import subprocess

import psutil
import pytest

from monte_core import testing
from monte_plugin_local.llama_cpp.gguf_metadata import read_metadata
from support.lab import wait_for

HALF_A_FILE = """
import os, pathlib, sys, time
pathlib.Path(sys.argv[sys.argv.index("--outfile") + 1]).write_bytes(b"GGUF half")
pathlib.Path(os.environ["WRITING"]).write_text(str(os.getpid()))
time.sleep(600)
"""


def test_a_model_is_converted_once_and_the_cohort_names_the_quant_and_the_build(scored, gguf, llama_cpp):
    monte, first = scored
    before = gguf.stat()

    second = monte.ok("eval", "e", "--yes", "--json")

    assert "making model-q4_0.gguf" in first.stderr
    assert "making" not in second.stderr
    assert (gguf.stat().st_ino, gguf.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert read_metadata(gguf)["general.file_type"] == 2
    runs = [monte.root / "experiments/e/runs" / json.loads(one.stdout)["id"] for one in (first, second)]
    build = subprocess.run(["llama-server", "--version"], capture_output=True, text=True).stderr
    build = build.partition("version: ")[2].splitlines()[0]
    plan = json.dumps(json.loads((runs[0] / "plan.json").read_text()))
    assert all(fact in plan for fact in ('"quant": "q4_0"', f'"build": "{build}"', "llama-cpp-python 0.3.38"))
    lines = ([*map(json.loads, next(run.glob("results/devs*.jsonl")).read_text().splitlines())] for run in runs)
    once, again = (sorted(line["text"] for line in one) for one in lines)
    assert once == again
    # A broken character is a wrong answer, not a failed request.
    assert "\ufffd" in "".join(once)


class TestServing(testing.ServingSuite):
    name = "llama-cpp"

    @pytest.fixture
    def options(self, llama_cpp):
        return {"quant": "q4_0", "slots": 2}

    @pytest.fixture
    def model(self, convertible, scored, llama_cpp):
        shutil.copytree(scored[0].root / "converted", llama_cpp.root / "converted")
        return convertible


def test_a_kill_leaves_no_half_file_and_the_next_launch_makes_the_same_bytes_from_another_folder(
    llama_cpp, begin, convertible, gguf, tmp_path, monkeypatch
):
    (model := tmp_path / "Acme-7B-Instruct-v2").mkdir()
    for file in convertible.iterdir():
        (model / file.name).symlink_to(file)
    (model / "README.md").write_text("---\nlicense: mit\nbase_model: acme/secret\n---\n")
    (model / "model-f16.gguf").write_text("unrelated")
    (model / "adapter").mkdir()
    (model / "adapter/adapter_config.json").write_text("{}")
    begin(llama_cpp, model, "quant=q4_0")
    # The real converter writes so small a file too quickly to be caught at it.
    [converter] = (llama_cpp.root / "stacks/llama-cpp").iterdir()
    converter.rename(real := tmp_path / "real")
    converter.mkdir()
    (converter / "convert_hf_to_gguf.py").write_text(HALF_A_FILE)
    monkeypatch.setenv("WRITING", str(writing := tmp_path / "writing"))

    with llama_cpp.start("eval", "e", "--yes") as launch:
        try:
            orphan = psutil.Process(int(wait_for(lambda: writing.exists() and writing.read_text())))
        finally:
            launch.kill()

    assert list(llama_cpp.root.rglob("unquantised.gguf"))
    assert not list(llama_cpp.root.glob("converted/**/*.gguf"))
    shutil.rmtree(converter)
    real.rename(converter)
    llama_cpp.ok("eval", "e", "--yes")
    [made] = llama_cpp.root.glob("converted/**/*.gguf")
    assert made.read_bytes() == gguf.read_bytes()
    assert not list(llama_cpp.root.rglob("unquantised.gguf"))
    assert not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_full_disk_is_named_and_leaves_no_half_file(llama_cpp, begin, convertible, tmp_path):
    begin(llama_cpp, convertible, "quant=f32")
    llama_cpp.ok("config", "set", "min_free_gb", 0)
    kept = llama_cpp.root.rename(tmp_path / "kept")
    llama_cpp.root.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", llama_cpp.root], check=True)
    try:
        shutil.copytree(kept, llama_cpp.root, symlinks=True, dirs_exist_ok=True)
        # Room for a run's records, but not for the file's 500 kB.
        (llama_cpp.root / "ballast").write_bytes(bytes(shutil.disk_usage(llama_cpp.root).free - 400_000))

        refusal = llama_cpp.refusal("eval", "e", "--yes")

        assert "filled up while model-f32.gguf was being made" in refusal["cause"]
        assert not list(llama_cpp.root.rglob("*.gguf"))
    finally:
        subprocess.run(["umount", "--lazy", llama_cpp.root], check=True)


def test_an_unknown_architecture_is_named(llama_cpp, begin, convertible, tmp_path):
    config = shutil.copytree(convertible, tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace("LlamaForCausalLM", "AcmeForCausalLM"))
    begin(llama_cpp, config.parent)

    refusal = llama_cpp.refusal("eval", "e", "--yes")

    assert refusal["code"] == "E_SERVING"
    assert refusal["cause"].endswith("does not know the architecture AcmeForCausalLM")


def test_an_unknown_tokenizer_is_named(llama_cpp, begin, tiny):
    begin(llama_cpp, tiny)

    assert (
        "does not know this model's tokenizer, a TokenizersBackend" in llama_cpp.refusal("eval", "e", "--yes")["cause"]
    )
