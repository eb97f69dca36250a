"""A launch in a process of its own, for `--detach` and for MCP.

Until its first run is on record, that process uses its starter's console through a pipe. Then it lets go.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import cast

from monte_core import views
from monte_core.api import Console, Json, LaunchRequest, Refusal
from monte_core.context import Context
from monte_core.ledger.encoding import as_json, from_json
from monte_core.remote.protocol import REQUESTS, Recorder, replaying, unwrap


def start(context: Context, request: LaunchRequest, entry: str, *, yes: bool) -> views.Run:
    """Start the module `entry`, which calls `serve`, and return the launch's first run once it is on record."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", entry],
        env={**os.environ, "MONTE_LOCAL": str(context.root)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )
    with process, replaying(context.console) as replay:
        assert process.stdin and process.stdout
        try:
            print(json.dumps([type(request).__name__, as_json(request)]), file=process.stdin, flush=True)
            for line in process.stdout:
                match event := json.loads(line):
                    case {"error": _}:
                        unwrap(event)
                    case {"confirm": question}:
                        context.confirm(question, yes=yes)
                        print("yes", file=process.stdin, flush=True)
                    case {"started": run}:
                        replay(event)
                        return cast(views.Run, run)
                    case {"plan": preview}:
                        context.console.show_plan(preview)
                    # What an agent's launch says could tell of a sealed exam.
                    case _ if not request.agent:
                        replay(event)
        except (KeyboardInterrupt, Refusal):
            # The launch is in the group of its first process, whose id is kept until that is waited for.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)
            for event in map(json.loads, process.stdout):
                if "warn" in event and not request.agent:
                    replay(event)
            raise
    fix = f"monte status {request.experiment}, then try again"
    raise Refusal("E_PREFLIGHT", "the launch's process died before its run began", fix)


class _Piped(Recorder):
    def __init__(self) -> None:
        super().__init__(self.send)
        self._pipe, self._lock = os.fdopen(os.dup(1), "w"), threading.Lock()
        os.dup2(2, 1)

    def send(self, event: Mapping[str, object]) -> None:
        # If the starter has gone, the run goes on.
        with self._lock, contextlib.suppress(OSError):
            if not self._pipe.closed:
                print(json.dumps(event), file=self._pipe, flush=True)
                if "started" in event:
                    self._pipe.close()

    def show_plan(self, preview: Json) -> None:
        self.send({"plan": preview})

    def confirm(self, question: str) -> None:
        self.send({"confirm": question})
        if not self._pipe.closed and not sys.stdin.readline():
            super().confirm(question)


def serve(launch: Callable[[Console, LaunchRequest], object]) -> None:
    kind, fields = json.loads(sys.stdin.readline())
    # No longer the starter's descendant, so whatever ends that whole tree leaves the run alone.
    if os.fork():
        os._exit(0)
    console = _Piped()
    try:
        launch(console, from_json(fields, REQUESTS[kind]))
        # Heard only if no run began.
        raise Refusal("E_REFUSAL", "nothing is left to run", f"monte status {fields['experiment']}")
    except Refusal as refusal:
        console.send({"error": refusal.as_json()})
    except Exception as error:
        # Its words could hold anything, which is not for an agent to read.
        cause = f"unexpected {type(error).__name__}"
        fix = "to see why, launch the same at the command line without --detach, and with MONTE_DEBUG=1"
        console.send({"error": Refusal("E_REFUSAL", cause, fix).as_json()})
