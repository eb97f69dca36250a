"""From `quickstart` to a promoted GGUF, on real llama.cpp and real Ollama."""

import json
import shutil
from pathlib import Path

from support.lab import read_rows, write_rows
from support.llama_cpp import llama_server, ollama

SYSTEM = 'Say "yes" or no.'


def claim(monte, model, *serving):
    rows = [{"prompt": f"{n} {word * 3}", "answer": word} for n in range(100, 160) for word in ("yes", "no")]
    exams = ["--dev", 24, "--test", 24, "--max-tokens", 4, "--no-fair", "--no-general", "--system", SYSTEM]
    monte.ok(
        "quickstart", write_rows("rows.jsonl", rows), "--name", "t", "--model", model, *exams, "--serving", *serving
    )
    recipe = ["--recipe", "sft", "--source", "t-train", "--from-base", "--set", "lr=0.01"]
    monte.ok("loop", "t", "--cycles", 1, "--steps", 40, *recipe, "--yes")
    run = monte.json("eval", "t", "--claim", "--yes")
    monte.ok("promote", "t", "--confirm", "t", "--dest", "shipped")
    answers = read_rows(monte.root / "experiments/t/runs" / run["id"] / "results/t-test.jsonl")
    tasks = {task["id"]: task["messages"] for task in read_rows(monte.root / "environments/t-test/1/tasks.jsonl")}
    return [tasks[line["id"]] for line in answers], [line["text"] for line in answers]


def test_the_promoted_file_repeats_the_claim_in_llama_server_and_in_ollama(llama_cpp, convertible, refuses):
    prompts, claimed = claim(llama_cpp, convertible, "llama-cpp", "--serving-set", "quant=q8_0")
    assert {"yes", "no"} <= set(claimed)
    with llama_server(Path("shipped/model-q8_0.gguf")) as server:
        assert [server.ask(one, temperature=0, repeat_penalty=1, max_tokens=4) for one in prompts] == claimed
    with ollama("shipped") as server:
        assert [server.ask(one[1:]) for one in prompts] == claimed

    shutil.rmtree(llama_cpp.root / "converted")
    write_rows("new.jsonl", [{"messages": one[1:]} for one in prompts])
    assert "making" not in llama_cpp.ok("predict", "shipped", "new.jsonl", "--out", "out.jsonl").stderr
    assert [row["reply"] for row in read_rows("out.jsonl")] == claimed
    for name in ("Modelfile", "model-q8_0.gguf"):
        data = bytearray((file := Path("shipped", name)).read_bytes())
        data[-9] ^= 1
        file.write_bytes(data)
        refuses("verify shipped", "E_VERIFICATION", f"{name} has changed", "promote it again")


def test_a_model_that_was_claimed_in_transformers_is_converted_and_compared(llama_cpp, convertible):
    claim(llama_cpp, convertible, "local")
    converted = llama_cpp.json("convert", "shipped", "--quant", "Q4_0", "--dest", "small")["converted"]
    assert (converted["files"], converted["claim_made_on"]) == (
        ["Modelfile", "model-q4_0.gguf"],
        "the unquantised weights",
    )
    assert converted["comparison"]["claimed_score"] == llama_cpp.json("status", "t")["cycles"][0]["score"]
    assert converted["comparison"]["score"] > 0.75
    evidence = json.loads(Path("small/monte-evidence.json").read_text())["converted"]
    assert (evidence["cohort"]["quant"], evidence["comparison"]["claimed_cohort"]["serving"]) == ("q4_0", "local")
    assert f'SYSTEM """{SYSTEM}"""' in Path("small/Modelfile").read_text()
    assert llama_cpp.json("verify", "small")["converted"] == converted
