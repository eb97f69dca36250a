"""A machine whose clock is wrong."""

import contextlib
import time
from unittest import mock

from ulid import ULID

from monte_core.ledger import encoding


@contextlib.contextmanager
def clock_behind(seconds):
    """Give the runs that this process starts the ids that they would get so much earlier."""

    def new_id(after=None):
        with mock.patch("ulid.ULID", side_effect=lambda: ULID.from_timestamp(time.time() - seconds), wraps=ULID):
            return encoding.new_id(after)

    with mock.patch("monte_core.launch.execution.new_id", new_id):
        yield
