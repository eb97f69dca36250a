"""A model's folder to a GGUF file. The same weights give the same bytes, wherever they lie."""

import json
import sys
from pathlib import Path

from monte_core.api import Host, Json, Refusal
from monte_plugin_local.llama_cpp.install import CONVERTER, find_converter
from monte_plugin_local.llama_cpp.programs import Programs

_DIRECT = ("f32", "f16", "bf16", "q8_0")
"""The types that the converter writes itself. llama-quantize makes the others from f16."""
QUANTS = (
    *_DIRECT,
    *("q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1", "q4_0", "iq4_nl", "iq4_xs"),
    *("q3_k_l", "q3_k_m", "q3_k_s", "iq3_m", "iq3_s", "q2_k", "mxfp4_moe", "tq2_0", "tq1_0"),
)
"""The types that need no importance matrix."""

_SWITCHES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONHASHSEED": "0",
}
_ANOTHER_STACK = "score this model on another stack, such as --serving local"


def recipe(quant: str, host: Host) -> Json:
    return {"quant": quant, "converter": CONVERTER, "build": None if quant in _DIRECT else Programs.find(host).build()}


def convert(model: Path, file: Path, quant: str, host: Host) -> None:
    source = _anonymous(model, file.parent / "model")
    if quant in _DIRECT:
        _run_converter(source, file, quant, host)
        return
    _run_converter(source, whole := file.with_name("unquantised.gguf"), "f16", host)
    # By bare names, so that no path can reach the file.
    with host.spawn(Programs.find(host).argv("llama-quantize", whole.name, file.name, quant), cwd=file.parent) as run:
        if run.wait():
            raise Refusal("E_SERVING", f"llama-quantize could not make {quant}: {host.tail()}", "try another quant")


def _anonymous(model: Path, linked: Path) -> Path:
    """Link a model's files into a folder of a fixed name.

    The converter copies a folder's name and model card into the file, and runs the Python of some tokenizers.
    """
    linked.mkdir()
    for path in model.absolute().iterdir():
        wanted = path.is_file() or path.name == "additional_chat_templates"
        if wanted and path.suffix.lower() not in (".md", ".py", ".gguf"):
            (linked / path.name).symlink_to(path)
    return linked


def _run_converter(source: Path, file: Path, quant: str, host: Host) -> None:
    scripts = (Path(__file__).with_name("run_converter.py"), find_converter(host) / "convert_hf_to_gguf.py")
    argv = [sys.executable, "-P", *map(str, scripts), source.name, "--outfile", file.name, "--outtype", quant]
    # An empty cache holds no code that a tokenizer's configuration could name.
    caches = dict.fromkeys(("HF_HUB_CACHE", "HF_MODULES_CACHE"), str(file.with_name("cache").absolute()))
    with host.spawn(argv, env=_SWITCHES | caches, cwd=file.parent, pipes=True) as run:
        report = run.communicate()[0].splitlines()
    if not run.returncode:
        return
    failure = json.loads(report[-1]) if report else {"lacks": None, "error": f"exit code {run.returncode}"}
    if failure["lacks"] == "architecture":
        lacked = f"the architecture {_named(source / 'config.json', 'architectures')}"
    elif failure["lacks"] == "tokenizer":
        lacked = f"this model's tokenizer, a {_named(source / 'tokenizer_config.json', 'tokenizer_class')}"
        lacked += f" ({failure['error']})"
    else:
        raise Refusal("E_SERVING", f"llama.cpp's converter failed: {failure['error']}", _ANOTHER_STACK)
    raise Refusal("E_SERVING", f"llama.cpp's converter, from {CONVERTER}, does not know {lacked}", _ANOTHER_STACK)


def _named(file: Path, key: str) -> str:
    name = json.loads(file.read_bytes()).get(key, "tokenizer.json") if file.exists() else "tokenizer.json"
    return ", ".join(name) if isinstance(name, list) else str(name)
