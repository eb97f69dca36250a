"""The demo's task, claimed as a q8_0 GGUF: how many of the claim's answers other programs repeat. About 15 minutes.

It also converts the promoted folder to q4_0, and prints what that costs on dev. It needs
`tests/tools/install.sh llama-cpp ollama`. `shipping.py FOLDER` keeps the data root there.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from measuring import MONTE, measure
from monte_plugin_local.demo import MODEL, WEATHER

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.lab import read_rows
from support.llama_cpp import llama_server, ollama
from support.tools import program


def main(folder):
    root, shipped = folder / "root", folder / "shipped"
    path = os.pathsep.join([str(Path(program("llama-server")).parent), os.environ["PATH"]])

    def monte(*args):
        return json.loads(measure(MONTE, *args, "--json", MONTE_LOCAL=root, PATH=path).output)

    monte("stack", "install", "llama-cpp")
    exams = ["--dev", 64, "--test", 64, "--max-tokens", 64, "--no-fair", "--no-general", "--serving", "llama-cpp"]
    task = [WEATHER / "weather.jsonl", "--auto", "--system-file", WEATHER / "system.txt"]
    monte("quickstart", *task, "--name", "w", "--model", MODEL, *exams)
    monte("loop", "w", "--cycles", 1, "--steps", 20, "--recipe", "sft", "--source", "w-train", "--from-base", "--yes")
    claim = monte("eval", "w", "--claim", "--yes")
    print(f"{claim['plan']['cohort']}\nclaim: {claim['results'][0]['score']:.3f}", flush=True)
    monte("promote", "w", "--confirm", "w", "--dest", shipped)

    answers = read_rows(root / "experiments/w/runs" / claim["id"] / "results/w-test.jsonl")
    claimed = {line["id"]: line["text"].strip() for line in answers}
    tasks = read_rows(root / "environments/w-test/1/tasks.jsonl")

    def report(name, ask):
        same = sum(ask(task["messages"]).strip() == claimed[task["id"]] for task in tasks)
        print(f"{name} repeats {same} of the claim's {len(tasks)} answers", flush=True)

    greedy = {"temperature": 0, "max_tokens": 64}
    with llama_server(shipped / "model-q8_0.gguf") as server:
        report("a new llama-server", lambda messages: server.ask(messages, **greedy, cache_prompt=False))
        report("the same with its prompt cache", lambda messages: server.ask(messages, **greedy))
    with ollama(shipped) as server:
        # The Modelfile has the system prompt and the sampling.
        report("Ollama", lambda messages: server.ask(messages[1:]))
    converted = monte("convert", shipped, "--quant", "q4_0", "--dest", folder / "smaller")["converted"]
    print(f"q4_0 against q8_0 on dev: {converted['comparison']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).absolute())
