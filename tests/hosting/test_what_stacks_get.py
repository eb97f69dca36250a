"""What a user's own server and trainer are given."""

from support.lab import Lab


def test_every_request_carries_the_frozen_sampling(own):
    own.init(
        "--max-tokens",
        7,
        "--sampling",
        "stop=\\n",
        "--sampling",
        "test:top_p=0.5",
        "--sampling",
        "enable_thinking=false",
    )
    own.order(prefix="<think>label-1?</think>\n")
    assert own.eval()["results"][0]["score"] == 0.2
    for request in own.noted("requests"):
        top_p = 0.5 if request["messages"][0]["content"].startswith("test") else 1
        assert (request["max_tokens"], request["temperature"], request["top_p"], request["stop"]) == (
            7,
            0,
            top_p,
            ["\n"],
        )
        assert request["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_trainer_gets_rewards_from_the_frozen_grader_and_no_secret(monte, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "a-secret-of-some-length")
    own = Lab(monte, tmp_path, own=True).init()
    own.add("practice", 8, kind="--training")
    own.eval()
    own.order(
        grade=[{"task_id": "practice-1", "text": text} for text in ("label-1", "label-2", "<think>hm</think>label-1")]
    )
    own.train("--recipe", "grpo", "--source", "practice")
    assert own.noted("rewards") == [{"reward": 1}, {"reward": 0}, {"reward": 1}]
    own.order(grade=[{"task_id": "dev-1", "text": "label-1"}])
    grpo = own.train_args("--recipe", "grpo", "--source", "practice", "--launcher-set", "pass_env=SOME_API_KEY")
    assert "502" in monte.refusal(*grpo)["cause"]
    assert ["SOME_API_KEY" in job["env"] for job in own.noted("jobs")] == [False, True]
    assert "SOME_API_KEY" in monte.refusal(*own.train_args("--set", "key=a-secret-of-some-length"))["cause"]
