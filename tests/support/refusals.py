"""Checking a refusal against the table of exit codes."""

import pytest

EXITS = {
    "E_REFUSAL": 3,
    "E_NO_BASELINE": 3,
    "E_FROZEN_FIELD": 4,
    "E_NOT_COMPARABLE": 5,
    "E_PREFLIGHT": 6,
    "E_CONFIRM": 7,
    "E_EXPERIMENT_EXISTS": 8,
    "E_NOT_FOUND": 9,
    "E_NOT_RUNNING": 10,
    "E_CORRUPT_STATE": 11,
    "E_SERVING": 12,
    "E_VERIFICATION": 13,
    "E_STORAGE": 14,
    "E_IN_USE": 18,
    "E_GATE": 19,
}


@pytest.fixture
def refuses(monte):
    def check(args, code, cause, fix):
        error = monte.refusal(*(args.split() if isinstance(args, str) else args))
        assert (error["code"], error["exit"]) == (code, EXITS[code]), error
        assert cause in error["cause"]
        assert fix in error["fix"]

    return check
