import itertools
import subprocess
import sys
import types

import jsonschema
import pytest

from monte_core.api import CloudProvider, Order, Refusal
from monte_plugin_lambda import client, provider
from monte_plugin_lambda.provider import LambdaCloud
from support import lambda_cloud
from support.lambda_cloud import JUPYTER_TOKEN, KEY, error

pytestmark = pytest.mark.usefixtures("no_real_cloud")

ORDER = Order(
    tag="TAG", name="n" * 64, offer="gpu_1x_a10", region="us-west-1", public_key="ssh-ed25519 AAAA", boot_script="#!"
)


def test_the_stand_in_holds_itself_to_the_schema():
    with pytest.raises(jsonschema.ValidationError):
        lambda_cloud.validate({"key": "monte_box", "value": "x"}, {"$ref": "#/components/schemas/RequestedTagEntry"})


def test_a_machine_from_launch_to_its_end(cloud):
    lambda_labs = LambdaCloud(image="lambda-stack-24-04", file_systems=("data",))
    assert isinstance(lambda_labs, CloudProvider)
    id = lambda_labs.launch(ORDER)
    booting, active = lambda_labs.machines() + lambda_labs.machines()
    assert (booting.id, booting.tag, booting.state, booting.address) == (id, "TAG", "booting", None)
    assert (active.state, active.address.user, active.address.host) == ("active", "ubuntu", "127.0.0.1")
    assert JUPYTER_TOKEN not in repr(active)
    lambda_labs.terminate(id)
    assert [machine.state for machine in lambda_labs.machines() + lambda_labs.machines()] == ["ending"]
    lambda_labs.terminate(id)
    lambda_labs.launch(ORDER)
    assert len(cloud.keys) == 1


def test_the_published_limits_and_retry_after_are_kept(monkeypatch, tmp_path):
    clock = types.SimpleNamespace(now=1000.0)
    fake = types.SimpleNamespace(time=lambda: clock.now, sleep=lambda gap: setattr(clock, "now", clock.now + gap))
    monkeypatch.setattr(client, "time", fake)
    monkeypatch.setattr(lambda_cloud, "time", fake)
    with lambda_cloud.LambdaCloud(tmp_path) as cloud:
        for name, value in cloud.env.items():
            monkeypatch.setenv(name, value)
        replies = [(*error(429, "global/rate-limited"), ("Retry-After", "7"))]
        cloud.hooks["instances"] = lambda handle: replies.pop() if replies else handle()
        LambdaCloud().launch(ORDER)
        LambdaCloud().launch(ORDER)
        assert len(LambdaCloud().machines()) == 2
    gaps = {
        path: min(later - earlier for earlier, later in itertools.pairwise(cloud.times(path)))
        for path in ("", "instance-operations/launch", "instances")
    }
    assert gaps == {"": 1, "instance-operations/launch": 12, "instances": 7}


@pytest.mark.heavy
def test_the_limit_holds_across_processes(cloud):
    code = "from monte_plugin_lambda.provider import LambdaCloud; LambdaCloud().machines()"
    callers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [caller.wait() for caller in callers] == [0, 0]
    first, second = cloud.times()
    assert second - first >= 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((403, "<html>Cloudflare</html>"), "http-403"),
        ((200, "<html>A captive portal</html>"), "not the API's JSON"),
        ((200, '{"data": [{}]}'), "does not answer as Lambda's API does"),
        ((302, "", ("Location", "/api/v1/ssh-keys")), "http-302"),
        (error(403, "global/account-inactive"), "global/account-inactive"),
        ((500, {"error": {"code": "global/unknown", "message": f"bad header Bearer {KEY}"}}), "bad header"),
        (None, "no-answer"),
    ],
)
def test_a_failure_is_one_refusal_without_the_key(cloud, reply, cause):
    cloud.hooks["instances"] = lambda handle: reply
    with pytest.raises(Refusal, match=cause) as raised:
        LambdaCloud().machines()
    assert raised.value.exit == 15
    assert KEY not in str(raised.value)
    assert not cloud.times("ssh-keys")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("LAMBDA_API_KEY", "", "is not set"),
        ("LAMBDA_API_KEY", "wrong", "invalid-api-key"),
        ("LAMBDA_API_KEY", "two\nlines", "holds characters"),
        ("MONTE_LAMBDA_URL", "http://user:password@127.0.0.1:1", "not a plain https"),
    ],
)
def test_bad_settings(cloud, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(Refusal, match=cause) as raised:
        LambdaCloud().offers()
    assert not value or value not in str(raised.value)


def test_the_fixtures_point_at_loopback_in_any_order(cloud, monte, monkeypatch):
    assert provider._url() == f"{cloud.env['MONTE_LAMBDA_URL']}/api/v1"
    monkeypatch.delenv("MONTE_LAMBDA_URL")
    assert provider._url().startswith("http://127.0.0.1:")
