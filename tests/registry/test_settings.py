"""Where settings come from."""


def test_settings_come_from_the_environment_then_the_file(monte, monkeypatch):
    assert monte.ok("--version").stdout.startswith("monte 0.")
    assert monte.json("config", "set", "request_timeout", "7")["request_timeout"] == 7
    assert "request_timeout" in monte.refusal("config", "set", "request_timout", "7")["fix"]
    assert monte.refusal("config", "set", "request_timeout", "soon")["exit"] == 3
    assert "password" in monte.refusal("config", "set", "vault", "s3://me:hunter2@bucket")["cause"]
    monkeypatch.setenv("MONTE_REQUEST_TIMEOUT", "9")
    settings = monte.json("config")
    assert (settings["request_timeout"], settings["origins"]["request_timeout"]) == (9, "environment")
