"""Fixtures for envelopes and the MCP server."""

import contextlib
import json
import os
import signal

import pytest

from monte_core.ledger.locks import is_held


@pytest.fixture
def ready(lab):
    """The mock experiment `x`, with its baseline."""
    lab.init().eval()
    return lab


@pytest.fixture
def no_run_outlives_its_test(tmp_path):
    yield
    for started in tmp_path.glob("root/experiments/*/runs/*/started.json"):
        pid = json.loads(started.read_text())["pid"]
        if pid != os.getpid() and is_held(started.with_name("lock")):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
