"""A launch in a process of its own, which answers as soon as its run is on record and outlives the server."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TextIO

from monte_core import Workspace
from monte_core.api import Console, EvalRequest, Json, LaunchRequest, Refusal, TrainRequest


def request_of(fields: Json) -> LaunchRequest:
    kind = TrainRequest if fields["kind"] == "train" else EvalRequest
    return kind(**{key: value for key, value in fields.items() if key != "kind"}, agent=True)


def start(root: Path, fields: Json) -> str:
    """Launch in a detached process, and return the run's id as soon as it is on record."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps(fields).encode(),
        env={**os.environ, "MONTE_LOCAL": str(root)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=False,
    )
    if not done.stdout:
        raise Refusal("E_PREFLIGHT", "the launch's process died before its run began", "check status, then try again")
    answer = json.loads(done.stdout)
    if error := answer.get("error"):
        raise Refusal(error["code"], error["cause"], error["fix"])
    return str(answer["run"])


def as_refusal(error: Exception) -> Refusal:
    """The error as a refusal. An unexpected one is named only by its type, since its text could hold anything."""
    if isinstance(error, Refusal):
        return error
    fix = "the owner can see why by doing the same at the command line, with MONTE_DEBUG=1"
    return Refusal("E_REFUSAL", f"unexpected {type(error).__name__}", fix)


class _PipeConsole(Console):
    def __init__(self, pipe: TextIO) -> None:
        self._pipe = pipe

    def started(self, run: Json) -> None:
        self.answer({"run": run["id"]})

    def answer(self, answer: Json) -> None:
        """Send the server the first answer, and drop any other. If the server is gone, the run goes on."""
        if not self._pipe.closed:
            with contextlib.suppress(OSError), self._pipe:
                json.dump(answer, self._pipe)


def _main() -> None:
    fields = json.load(sys.stdin)
    # No longer the server's descendant, so a client that ends the server's whole tree leaves the run alone.
    if os.fork():
        os._exit(0)
    console = _PipeConsole(os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)
    try:
        Workspace(console=console).launch(request_of(fields), yes=True)
    except Exception as error:
        console.answer({"error": as_refusal(error).as_json()})


if __name__ == "__main__":
    _main()
