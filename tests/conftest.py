import gc
import ipaddress
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from support import tools

# Set before any dependency is imported: tests talk to loopback only.
os.environ.update(
    AWS_CONFIG_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CLOUDSDK_CONFIG=os.devnull,
    DO_NOT_TRACK="1",
    FETCH_RAW_TOKEN_EXPIRY="false",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    GCSFS_NO_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_UPDATE_CHECK="1",
    HF_HUB_OFFLINE="1",
    HF_TOKEN_PATH=os.devnull,
    MLFLOW_DISABLE_TELEMETRY="true",
    NETRC=os.devnull,
    NO_GCE_CHECK="true",
    OMP_NUM_THREADS="1",
    OTEL_SDK_DISABLED="true",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
)
for secret in (
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_ENDPOINT_URL_S3",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "LAMBDA_API_KEY",
    "LAMBDA_WATCHDOG_KEY",
):
    os.environ.pop(secret, None)

# As in monte's own process. With torch loaded, the default spends a sixth of a worker's time collecting.
gc.set_threshold(100_000)

# Every folder may use the fixtures of these modules.
pytest_plugins = [
    "support.boxes",
    "support.cluster_fixtures",
    "support.distributions",
    "support.endpoints",
    "support.envelope_fixtures",
    "support.gpu_summary",
    "support.lab_fixtures",
    "support.llama_cpp",
    "support.models",
    "support.providers",
    "support.refusals",
    "support.scripted_stack",
    "support.story",
    "support.tabled",
    "support.vaults",
]

# A test that uses one of these fixtures gets the marker.
MARKERS = {
    "heavy": {"own"},
    "slow": {
        "engine",
        "gcs_emulator",
        "gym",
        "llama_cpp_tools",
        "minio",
        "opened",
        "ray_daemons",
        "slurm_daemons",
        "sshd",
    },
    "optin": {"smollm2"},
}

# These go first, so that the workers finish together. Each stays on one worker, which starts its servers or
# imports torch once.
LONGEST = (
    "tests/plugins/gym/test_runs.py",
    "tests/plugins/cluster/test_clusters.py",
    "tests/plugins/local/",
    "tests/evidence/test_state_machine.py",
    "tests/evidence/test_many_roots.py",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

opted_in = False


def refuse_the_network(event, args):
    """In this process, a forgotten setting cannot reach a real service."""
    if opted_in:
        return
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost", socket.gethostname()):
        return
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    if not local:
        raise PermissionError(f"tests talk to loopback only, not to {host}")


def pytest_configure():
    sys.addaudithook(refuse_the_network)
    # A shell starts a background job with SIGINT ignored. Every child would inherit that, and never hear Ctrl+C.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # `nohup` does the same with a hang-up. A handler, unlike being ignored, is not inherited.
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name == "test_gpu.py" or item.originalname.endswith("_gpu") or item.get_closest_marker("gpu"):
            item.add_marker("gpu")
            item.add_marker("optin")
        for marker, fixtures in MARKERS.items():
            if not fixtures.isdisjoint(item.fixturenames):
                item.add_marker(marker)
        for place in filter(item.nodeid.startswith, LONGEST):
            item.add_marker(pytest.mark.xdist_group(place.removesuffix(".py").strip("/").replace("/", "-")))
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


def may_have_a_gpu():
    return sys.platform == "darwin" or shutil.which("nvidia-smi") or any(Path("/dev").glob("nvidia*"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    global opted_in
    opted_in = bool(item.get_closest_marker("optin"))
    tools.allowed = opted_in or bool(item.get_closest_marker("slow"))
    if item.get_closest_marker("gpu") and not may_have_a_gpu():
        pytest.skip("this machine has no GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_skips_in_ci((yield))


def fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
