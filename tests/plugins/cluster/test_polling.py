import attrs
import pytest

from monte_core.api import Refusal, free_port
from monte_plugin_cluster import watched
from monte_plugin_cluster.ray_jobs import RayJobs
from support.jobs import python


@attrs.define
class Service(watched.Watched):
    down: bool = False
    asked: int = 0

    def status(self, handle):
        self.asked += 1
        if self.down:
            raise Refusal("E_PREFLIGHT", "no answer", "wait")

    cancel = status


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(watched, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    return now


def poll_for(service, handle, clock, seconds):
    for _ in range(seconds * 4):
        clock[0] += 0.25
        assert service.poll(handle) is None


def test_a_scheduler_is_asked_rarely_and_may_be_away_for_ten_minutes(clock, tmp_path):
    service, handle = Service(), {"folder": str(tmp_path)}
    poll_for(service, handle, clock, 600)
    assert 60 <= service.asked <= 90
    service.down = True
    poll_for(service, handle, clock, 580)
    with pytest.raises(Refusal):
        poll_for(service, handle, clock, 40)


def test_a_finished_job_needs_no_scheduler(tmp_path):
    service, handle = Service(down=True), {"folder": str(tmp_path)}
    (tmp_path / "exit").write_text("0\n")
    service.stop(handle)
    assert (service.poll(handle), service.asked) == (0, 0)


def test_no_ray_at_the_address_is_a_refusal(tmp_path):
    with pytest.raises(Refusal) as refused:
        RayJobs(address=f"http://127.0.0.1:{free_port()}").prepare(python(""), tmp_path)
    assert "address=" in refused.value.fix
