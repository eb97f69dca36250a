"""`monte doctor` and `monte plugins`."""


def test_doctor_gives_a_fix_for_what_does_not_work(monte, monkeypatch):
    monkeypatch.setenv("MONTE_VAULT", "nowhere://bucket")
    report = monte.json("doctor")
    assert [check["name"] for check in report["checks"] if not check["ok"]] == ["vault"]
    assert all(plugin["ready"] != bool(plugin["reason"]) for plugin in report["plugins"])
    assert {"kind": "serving", "name": "mock", "distribution": "monte", "ready": True}.items() <= next(
        plugin for plugin in monte.json("plugins") if plugin["name"] == "mock"
    ).items()
