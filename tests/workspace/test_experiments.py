"""Creating an experiment, and naming its runs and checkpoints."""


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
